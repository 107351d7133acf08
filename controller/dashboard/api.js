// What the dashboard's server answers, and how to ask it.

import { borrowToken, judgeToken, token } from "./token.js";

/**
 * @typedef {{state: string, last_state: string, last_seen_at: [string, string] | null, count: number, nodes: string,
 *   text: string, is_root: boolean, warns: boolean, example: string}} Cause
 * @typedef {[name: string, cause: number]} Cell
 * @typedef {{name: string, began_ms: number, ended_ms: number | null, state: string}} Span
 * @typedef {{cluster: string, generation: number, caveat: string | null, fault: string, halts: string[],
 *   notices: string[], causes: Cause[], nodes: Cell[], warnings: number, typical_boot: Span[]}} Overview
 * @typedef {{name: string, state: string, last_state: string, last_seen_at: string | null, ip: string | null,
 *   roles: string[], text: string, warns: boolean}} FoundNode
 * @typedef {{places: number[], nodeset: string, rows: FoundNode[], meant: string | null, problem: string | null}} Found
 * @typedef {{version: number, age_ms: number, trouble: string | null, overview: Overview | null,
 *   found: Found | null}} OverviewReply
 * @typedef {{id: number, time: string, actor: string, source: string, kind: string, subject: string,
 *   detail: string}} AuditEvent
 * @typedef {{events: AuditEvent[], has_older: boolean, kinds: string[]}} EventPage
 * @typedef {{name: string, item: string, state: string, detail: string, warns: boolean}} Item
 * @typedef {{name: string, fqdn: string, state: string, online: boolean, cause: string, ip: string | null,
 *   roles: string[], pool: string | null, generation: number, current_generation: number, steps: Item[],
 *   root_cause: {node: string, trouble: string} | null, advice: string[], timeline: Span[], timeline_ms: number,
 *   enrolled_at: string | null, reported_at: string | null, last_seen_at: string | null, last_error: string | null,
 *   last_error_at: string | null, refusals: AuditEvent[]}} NodeDetail
 * @typedef {{os: {name: string} | null, kernel: string, arch: string, cpus: number, memory_bytes: number,
 *   gpus: unknown[], agent_version: string}} Facts
 * @typedef {{time_ms: number, level: string, text: string}} LogLine
 */

/** Longer than the server's own deadline, whose message says more. */
const DEADLINE_MS = 15_000;
export const NO_ANSWER = "`muster ui` does not answer.";

export class Failure extends Error {
  /**
   * @param {string} message
   * @param {number} status HTTP's, or 0 if no answer came.
   */
  constructor(message, status) {
    super(message);
    this.status = status;
  }
}

/**
 * Gives the body, or throws a `Failure`.
 * @param {string} path
 * @param {AbortController} controller
 * @returns {Promise<string>}
 */
export async function ask(path, controller = new AbortController()) {
  if (!token()) await borrowToken();
  const timer = setTimeout(() => controller.abort(), DEADLINE_MS);
  const offered = token();
  let response, text;
  try {
    const headers = { Authorization: `Bearer ${offered}` };
    response = await fetch(`/api/${path}`, { headers, signal: controller.signal });
    text = await response.text();
  } catch {
    throw new Failure(NO_ANSWER, 0);
  } finally {
    clearTimeout(timer);
  }
  judgeToken(offered, response.status !== 401);
  if (!response.ok) throw new Failure(text || response.statusText, response.status);
  return text;
}

/**
 * "?a=b", less what is empty.
 * @param {Record<string, string>} parameters
 */
export function query(parameters) {
  const text = new URLSearchParams(Object.entries(parameters).filter(([, value]) => value)).toString();
  return text && `?${text}`;
}
