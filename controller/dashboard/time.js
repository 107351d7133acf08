// Times, lengths of time, and ages that keep counting.

import { patch } from "./patch.js";

/** @param {number} number */
const twoDigits = (number) => String(number).padStart(2, "0");

/**
 * In the browser's time zone. The date is left out only if it is today's, and `isBrief`.
 * @param {string | number} time
 */
export function moment(time, isBrief = false) {
  const date = new Date(time);
  if (Number.isNaN(date.getTime())) return "an unknown time";
  const clock = [date.getHours(), date.getMinutes(), date.getSeconds()].map(twoDigits).join(":");
  if (isBrief && date.toDateString() === new Date().toDateString()) return clock;
  return `${[date.getFullYear(), date.getMonth() + 1, date.getDate()].map(twoDigits).join("-")} ${clock}`;
}

/** @param {number} milliseconds */
export function duration(milliseconds) {
  const seconds = Math.floor(milliseconds / 1000);
  if (seconds < 1) return `${milliseconds} ms`;
  if (seconds < 60) return `${(milliseconds / 1000).toFixed(1)} s`;
  return `${Math.floor(seconds / 60)}m ${twoDigits(seconds % 60)}s`;
}

/** @param {number} time */
function age(time) {
  const seconds = Math.floor((Date.now() - time) / 1000);
  if (seconds < -60) return "in this computer's future";
  if (seconds < 120) return `${Math.max(0, seconds)} s ago`;
  if (seconds < 7200) return `${Math.floor(seconds / 60)} min ago`;
  return seconds < 172_800 ? `${Math.floor(seconds / 3600)} h ago` : `${Math.floor(seconds / 86_400)} days ago`;
}

/**
 * "09:30:00, 5 min ago".
 * @param {string | number} time
 */
export function since(time) {
  const [element, at] = [document.createElement("time"), new Date(time).getTime()];
  element.dataset.at = String(at);
  element.append(`${moment(at, true)}, ${age(at)}`);
  return element;
}

export function refreshAges() {
  document.querySelectorAll("time").forEach((element) => patch(element, [since(Number(element.dataset.at)).textContent ?? ""]));
}
