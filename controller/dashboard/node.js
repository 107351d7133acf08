// One node's page.

import { query } from "./api.js";
import { eventTable } from "./events.js";
import { Live } from "./live.js";
import { card, faint, link, make, nodeLink, prose, row, state, table, waterfall } from "./parts.js";
import { keyed, lasting } from "./patch.js";
import { moment, since } from "./time.js";

/**
 * @param {string} name
 * @returns {import("./main.js").Page}
 */
export function nodePage(name) {
  const path = `nodes/${encodeURIComponent(name)}`;
  const [node, log] = [new Live(path, sections), new Live(`${path}/log`, logLines)];
  node.element.classList.add("cards");
  log.body.classList.add("log", "mono");
  return { sections: [node.element, card("The agent's log", "wide", log.element)], polls: [node.poll, log.poll] };
}

/** @param {{node: import("./api.js").NodeDetail, facts: import("./api.js").Facts | null}} answer */
function sections({ node, facts }) {
  const isOffline = !node.online && !["pending", "revoked"].includes(node.state);
  const [dated, then] = node.online ? ["", ""] : ["dated", ", as last reported"];
  const items = [...node.steps].sort((a, b) => urgency(b) - urgency(a));
  const refusals = [...node.refusals].reverse();
  return [
    standing(node, isOffline),
    card(`Timeline${node.timeline.length ? then : ""}`, dated, waterfall(node.timeline, node.timeline_ms)),
    card("About", "", table(about(node, facts))),
    ...(refusals.length ? [card("Refused", "wide", eventTable(refusals, false))] : []),
    ...(items.length ? [card(`Steps${then}`, `wide steps ${dated}`, table(items.map(itemRow)))] : []),
  ];
}

/**
 * @param {import("./api.js").NodeDetail} node
 * @param {boolean} isOffline
 */
function standing(node, isOffline) {
  const events = link("aside", `#/events${query({ find: node.name })}`, "Events");
  const title = make("h1", "", node.name, state(isOffline ? "offline" : node.state), events);
  const line = (/** @type {string} */ key, /** @type {(Node | string)[]} */ ...parts) => keyed(make("p", "", ...parts), key);
  const lines = [];
  if (isOffline) {
    const heard = node.last_seen_at ? ["Last heard ", since(node.last_seen_at), ". "] : [];
    lines.push(line("offline", ...heard, `It was ${node.state} then, and nothing newer is known.`));
  }
  const badge = node.online && node.state === "ready" ? [make("b", "badge warning", "warning")] : [];
  if (node.cause) lines.push(line("cause", ...badge, prose(node.cause)));
  const root = node.root_cause;
  if (root) lines.push(line("root", "It waits for ", nodeLink(root.node), prose(`, which ${root.trouble}`)));
  lines.push(...node.advice.map((text) => line(text, prose(text))));
  return make("section", "wide standing", title, ...lines);
}

/** @param {import("./api.js").Item} item */
function urgency({ state, warns }) {
  return ["ok", "skipped"].includes(state) ? Number(warns) : 2;
}

/** @param {import("./api.js").Item} item */
function itemRow({ name, item, state: word, detail, warns }) {
  return keyed(row(state(warns ? "warning" : word), name, make("span", "mono wraps", item), prose(detail)), `${name} ${item}`);
}

/**
 * @param {import("./api.js").NodeDetail} node
 * @param {import("./api.js").Facts | null} facts
 */
function about(node, facts) {
  const when = (/** @type {string | null} */ time) => time && moment(time);
  return Object.entries({
    name: node.fqdn,
    address: node.ip,
    roles: node.roles.join(", "),
    pool: node.pool,
    generation: node.reported_at && `${node.generation} of ${node.current_generation}`,
    enrolled: when(node.enrolled_at),
    reported: when(node.reported_at),
    "last error": node.last_error && `${node.last_error} (${when(node.last_error_at)})`,
    system: facts && `${facts.os?.name ?? "Linux"}, ${facts.kernel}, ${facts.arch}`,
    hardware: facts && `${facts.cpus} CPUs, ${(facts.memory_bytes / 2 ** 30).toFixed(1)} GiB, ${facts.gpus.length} GPUs`,
    agent: facts?.agent_version,
  }).flatMap(([label, value]) => (value ? [keyed(row(faint(label), value), label)] : []));
}

/** @param {import("./api.js").LogLine[]} lines */
function logLines(lines) {
  const line = (/** @type {import("./api.js").LogLine} */ { time_ms, level, text }) => {
    const className = ["warn", "error"].includes(level) ? level : "";
    return lasting(make("div", className, faint(moment(time_ms, true)), " ", text), `${time_ms} ${text}`);
  };
  return lines.map(line).reverse();
}
