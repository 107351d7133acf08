// The top of every page: the cluster's name, what has halted, and whether all that is shown is current.

import { Failure, NO_ANSWER } from "./api.js";
import { byId, make, prose, sentence } from "./parts.js";
import { keyed, patch } from "./patch.js";
import { since } from "./time.js";

/** The server is asked each second, and answers from memory. */
const LONGEST_SILENCE_MS = 4000;

export class Header {
  /** @type {import("./api.js").Overview | undefined} */
  overview;
  /** When the server last answered, and when it had last read the status. */
  answeredAt = Date.now();
  readAt = 0;
  /** @type {string | null} */
  trouble = null;

  /** @param {import("./api.js").OverviewReply | Failure} reply */
  hear(reply) {
    if (reply instanceof Failure) {
      this.trouble = reply.message;
      if (reply.status === 401) this.overview = undefined;
    } else {
      this.answeredAt = Date.now();
      // The time would otherwise flicker by a second, with the length of each request.
      const readAt = this.answeredAt - reply.age_ms;
      if (Math.abs(readAt - this.readAt) > 1000) this.readAt = readAt;
      this.trouble = reply.trouble;
      this.overview = reply.overview ?? this.overview;
    }
    this.draw();
  }

  draw() {
    const { overview } = this;
    const trouble = this.trouble ?? (Date.now() - this.answeredAt > LONGEST_SILENCE_MS ? NO_ANSWER : null);
    const lines = [];
    if (trouble) {
      const age = overview ? [" What you see is from ", since(this.readAt), "."] : [];
      lines.push(keyed(make("p", "", prose(trouble), ...age), "trouble"));
    } else if (overview?.caveat) {
      lines.push(keyed(make("p", "", prose(overview.caveat)), "caveat"));
    }
    if (overview?.fault) {
      const text = `${sentence(overview.fault)} Nodes may no longer be as they are shown.`;
      lines.push(keyed(make("p", "fault", prose(text)), "fault"));
    }
    patch(byId("trouble"), lines);
    byId("trouble").hidden = !lines.length;
    patch(byId("halts"), (overview?.halts ?? []).map((text) => make("p", "", prose(sentence(text)))));
    document.body.classList.toggle("stale", !!trouble);
    document.body.classList.toggle("doubtful", !!overview?.fault);
    byId("page").hidden = !overview;
    byId("pulse").hidden = !overview || lines.length > 0;
    document.title = overview ? `${trouble ? "Out of date · " : ""}${overview.cluster} · Muster` : "Muster";
    patch(byId("cluster"), [overview?.cluster ?? "Muster"]);
    patch(byId("generation"), [overview ? `generation ${overview.generation}` : ""]);
  }
}
