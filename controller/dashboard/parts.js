// Pieces that several pages share. Text only ever becomes text nodes, never markup.

import { keyed } from "./patch.js";
import { duration, since } from "./time.js";

/** @param {string} id */
export function byId(id) {
  return /** @type {HTMLElement} */ (document.getElementById(id));
}

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {string} className
 * @param {...(Node | string)} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, className, ...children) {
  const element = document.createElement(tag);
  element.className = className;
  element.append(...children);
  return element;
}

/**
 * @param {string} title
 * @param {string} className
 * @param {...(Node | string)} children
 */
export function card(title, className, ...children) {
  return keyed(make("section", className, make("h2", "", title), ...children), title);
}

/** @param {...(Node | string)} cells */
export function row(...cells) {
  return make("tr", "", ...cells.map((cell) => make("td", "", cell)));
}

/** @param {HTMLElement[]} rows */
export function table(rows) {
  return make("table", "", ...rows);
}

/** @param {string} word */
export function state(word, label = word) {
  return make("span", `state ${word}`, label);
}

/**
 * @param {string} hint
 * @param {string} value
 */
export function searchBox(hint, value) {
  return Object.assign(make("input", ""), { type: "search", placeholder: hint, ariaLabel: hint, spellcheck: false, value });
}

/**
 * @param {string} className
 * @param {string} href
 * @param {string} label
 */
export function link(className, href, label) {
  return Object.assign(make("a", className, label), { href });
}

/** @param {string} text */
export function faint(text) {
  return make("span", "faint", text);
}

/** @param {string} name */
export function nodeAddress(name) {
  return `#/nodes/${encodeURIComponent(name)}`;
}

/**
 * @param {string} name
 * @param {string} label
 */
export function nodeLink(name, label = name) {
  return link("mono", nodeAddress(name), label);
}

/**
 * Sets what stands in backticks as code.
 * @param {string} text
 */
export function prose(text) {
  return make("span", "", ...text.split(/`([^`]+)`/).map((part, place) => (place % 2 ? make("code", "", part) : part)));
}

/**
 * A message, as a sentence of its own.
 * @param {string} text
 */
export function sentence(text) {
  return text.trim().replace(/^./, (first) => first.toUpperCase()).replace(/\.?$/, ".");
}

/**
 * Why nodes are as they are. For those that are offline, it says since when, and how they stood then.
 * @param {{state: string, last_state: string, text: string, warns: boolean, is_root?: boolean}} nodes
 * @param {[string, string] | null} lastSeen The earliest and the latest.
 */
export function explanation({ state, last_state, text, warns, is_root }, lastSeen) {
  const parts = [];
  if (is_root) parts.push(make("b", "badge failed", "root cause"));
  if (warns) parts.push(make("b", "badge warning", "warning"));
  if (state === "offline") {
    const [first, last] = lastSeen ?? [];
    const times = !first || !last ? [] : first === last ? [since(first)] : ["between ", since(first), ", and ", since(last)];
    parts.push(keyed(make("span", "", ...(times.length ? ["last heard ", ...times, "; "] : []), `was ${last_state}`, text && ": "), "offline"));
  }
  return make("span", "", ...parts, prose(text));
}

/**
 * @param {import("./api.js").Span[]} spans
 * @param {number} now Where those that are not over have come to.
 */
export function waterfall(spans, now) {
  if (!spans.length) return faint("Nothing has been reported yet.");
  const total = Math.max(1, now, ...spans.map((span) => span.ended_ms ?? 0));
  const rows = spans.flatMap(({ name, began_ms, ended_ms, state }) => {
    const length = Math.max(0, (ended_ms ?? total) - began_ms);
    const bar = make("div", `bar ${state}`);
    bar.style.left = `${(99 * began_ms) / total}%`;
    bar.style.width = `${(99 * length) / total}%`;
    bar.hidden = state === "pending" || state === "blocked";
    const outcome = name === "ready" ? `at ${duration(began_ms)}` : state === "ok" ? duration(length) : state;
    return [make("span", "", name), make("div", "track", bar), faint(outcome)];
  });
  return make("div", "waterfall", ...rows);
}
