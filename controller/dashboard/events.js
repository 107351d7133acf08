// The audit log: its table, and the page that filters it and goes back through it.

import { query } from "./api.js";
import { Live } from "./live.js";
import { card, faint, link, make, row, searchBox, state, table } from "./parts.js";
import { keyed, lasting, patch } from "./patch.js";
import { moment } from "./time.js";

/**
 * @param {import("./api.js").AuditEvent[]} events
 * @param {boolean} isBrief
 */
export function eventTable(events, isBrief) {
  const rows = events.map(({ id, time, actor, source, kind, subject, detail }) => {
    const who = isBrief ? [] : [source ? `${actor} at ${source}` : actor];
    const what = make("div", "long", [subject, detail].filter(Boolean).join(": "));
    return lasting(row(faint(moment(time, isBrief)), state(kind), ...who, what), String(id));
  });
  return table(rows);
}

/**
 * @param {URLSearchParams} parameters
 * @returns {import("./main.js").Page}
 */
export function eventsPage(parameters) {
  let [kind, before] = [parameters.get("kind") ?? "", parameters.get("before") ?? ""];
  const search = searchBox("Who, what or which node", parameters.get("find") ?? "");
  const kinds = Object.assign(make("select", ""), { ariaLabel: "Kind of event" });
  const path = (/** @type {string} */ before) => `events${query({ kind, find: search.value, before })}`;

  /** @param {string[]} words */
  function offer(words) {
    patch(kinds, ["", ...words].map((word) => keyed(new Option(word || "every kind", word), word)));
    kinds.value = kind;
  }

  /** @param {import("./api.js").EventPage} page */
  function draw({ events, has_older, kinds: words }) {
    offer(words);
    const turns = [
      ...(before ? [keyed(link("newest", `#/${path("")}`, "Newest"), "newest")] : []),
      ...(has_older ? [keyed(link("older", `#/${path(String(events.at(-1)?.id))}`, "Older"), "older")] : []),
    ];
    return [events.length ? eventTable(events, false) : faint("No event matches."), make("p", "turns", ...turns)];
  }

  offer(kind ? [kind] : []);
  const list = new Live(path(before), draw);
  const narrow = () => {
    [kind, before, list.shown] = [kinds.value, "", ""];
    history.replaceState(null, "", `#/${path("")}`);
    list.change(path(""));
  };
  search.oninput = narrow;
  kinds.onchange = narrow;
  return { sections: [card("Events", "wide events", make("div", "tools", kinds, search), list.element)], polls: [list.poll] };
}
