// The list of nodes that a search or a count has picked out.

import { explanation, faint, make, nodeLink, prose, row, sentence, state, table } from "./parts.js";
import { keyed } from "./patch.js";

/** @param {import("./api.js").Found} found */
export function foundList({ places, nodeset, rows, problem }) {
  if (problem) return [make("p", "faint", prose(sentence(problem)))];
  if (!places.length) return [make("p", "faint", "No node matches.")];
  const count = `${places.length.toLocaleString()} ${places.length === 1 ? "node" : "nodes"}: `;
  const more = places.length - rows.length;
  return [
    make("p", "long", count, make("span", "mono", nodeset)),
    table(rows.map(foundRow)),
    ...(more ? [make("p", "faint", `And ${more.toLocaleString()} more. Narrow the search to list them.`)] : []),
  ];
}

/** @param {import("./api.js").FoundNode} node */
function foundRow(node) {
  const roles = faint(node.roles.map((role) => `@${role}`).join(" "));
  roles.classList.add("wraps");
  const why = explanation(node, node.last_seen_at ? [node.last_seen_at, node.last_seen_at] : null);
  return keyed(row(nodeLink(node.name), state(node.state), make("span", "mono", node.ip ?? ""), roles, why), node.name);
}
