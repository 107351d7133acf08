// The first page: counts, the search, the grid, causes, the typical boot and the latest events.

import { query } from "./api.js";
import { eventTable } from "./events.js";
import { foundList } from "./found.js";
import { Grid } from "./grid.js";
import { Live } from "./live.js";
import { card, explanation, make, nodeAddress, nodeLink, prose, row, searchBox, state, table, waterfall } from "./parts.js";
import { keyed, patch } from "./patch.js";

const COUNTS = ["ready", "converging", "failed", "offline", "pending", "revoked", "warning"];
const HIDDEN_AT_ZERO = ["revoked", "warning"];

export class OverviewPage {
  grid = new Grid();
  search = searchBox("Name, nodeset, @role or address", "");
  buttons = COUNTS.map((word) => Object.assign(make("button", word), { hidden: true }));
  found = make("div", "found");
  foundCard = card("Found", "wide", this.found);
  notices = make("div", "");
  noticesCard = card("Waves and pools", "wide", this.notices);
  causes = make("div", "causes");
  boot = make("div", "boot");
  /** The count that is picked out, if any. */
  only = "";
  /** Enter was pressed, and the answer to that search is yet to come. */
  opensMatch = false;

  /** @param {() => void} askAfresh */
  constructor(askAfresh) {
    this.askAfresh = askAfresh;
    this.buttons.forEach((button, place) => {
      button.onclick = () => this.narrow(this.only === COUNTS[place] ? "" : COUNTS[place]);
    });
    this.search.oninput = () => this.narrow(this.only);
    this.search.onkeydown = ({ key }) => {
      if (key !== "Enter") return;
      this.narrow(this.only);
      this.opensMatch = true;
    };
  }

  /**
   * @param {URLSearchParams} parameters
   * @returns {import("./main.js").Page}
   */
  open(parameters) {
    this.search.value = parameters.get("find") ?? "";
    this.only = parameters.get("only") ?? "";
    this.foundCard.hidden = true;
    this.grid.redraw();
    /** @param {import("./api.js").EventPage} page */
    const draw = ({ events }) => [eventTable(events.slice(0, 7), true)];
    const latest = new Live("events", draw);
    const sections = [
      make("section", "wide", make("div", "tools tally", ...this.buttons, this.search), this.grid.canvas, this.grid.caption),
      this.foundCard,
      this.noticesCard,
      card("Causes", "wide", this.causes),
      card("A typical boot", "", this.boot),
      card("Latest events", "latest", latest.element),
    ];
    return { sections, polls: [latest.poll] };
  }

  /** It goes on being updated, so that it is never older than the header says. */
  close() {
    [this.search.value, this.only, this.opensMatch] = ["", "", false];
  }

  query() {
    return query({ find: this.search.value, only: this.only });
  }

  /** @param {string} only */
  narrow(only) {
    [this.only, this.opensMatch] = [only, false];
    history.replaceState(null, "", `#/${this.query()}`);
    this.grid.redraw();
    this.askAfresh();
  }

  /**
   * @param {import("./api.js").Overview} overview
   * @param {import("./api.js").Found | null} found
   */
  update(overview, found) {
    if (this.opensMatch && found?.meant) location.hash = nodeAddress(found.meant);
    this.opensMatch = false;
    const counts = new Map([["warning", overview.warnings]]);
    for (const { state, count } of overview.causes) counts.set(state, (counts.get(state) ?? 0) + count);
    if (this.only && !counts.get(this.only)) {
      this.narrow("");
      found = null;
    }
    this.buttons.forEach((button, place) => {
      const [word, count] = [COUNTS[place], counts.get(COUNTS[place]) ?? 0];
      const label = state(word, word === "warning" ? "ready with a warning" : word);
      patch(button, [make("b", "", count.toLocaleString()), " ", label]);
      button.setAttribute("aria-pressed", String(word === this.only));
      button.disabled = count === 0;
      button.hidden = count === 0 && HIDDEN_AT_ZERO.includes(word);
    });
    this.grid.show(overview, found && new Set(found.places));
    this.foundCard.hidden = !found;
    patch(this.found, found ? foundList(found) : []);
    this.noticesCard.hidden = !overview.notices.length;
    patch(this.notices, overview.notices.map((text) => make("p", "notice", prose(text.trimEnd()))));
    patch(this.causes, [table(overview.causes.map(causeRow))]);
    patch(this.boot, [waterfall(overview.typical_boot, 0)]);
  }
}

/** @param {import("./api.js").Cause} cause */
function causeRow(cause) {
  const { state: word, last_state, count, nodes, text, example } = cause;
  const names = nodeLink(example, nodes);
  names.classList.add("wraps");
  const cells = row(state(word), count.toLocaleString(), names, explanation(cause, cause.last_seen_at));
  return keyed(cells, `${word} ${last_state} ${text}`, nodes);
}
