// Keeps parts of a page current, and says so when one is not.

import { ask, Failure } from "./api.js";
import { make, prose } from "./parts.js";
import { patch } from "./patch.js";
import { since } from "./time.js";

/** Repeats a request. One is under way at a time, and none while the tab is hidden. */
export class Poll {
  controller = new AbortController();
  timer = 0;

  /**
   * @param {number} pauseMs
   * @param {() => string} path
   * @param {(answer: string | Failure) => void} hear
   */
  constructor(pauseMs, path, hear) {
    this.pauseMs = pauseMs;
    this.path = path;
    this.hear = hear;
  }

  /** Asks at once. What was asked before is never heard. */
  async restart() {
    this.stop();
    const request = new AbortController();
    const round = (this.controller = new AbortController());
    round.signal.addEventListener("abort", () => request.abort());
    const answer = await ask(this.path(), request).catch((/** @type {Failure} */ failure) => failure);
    if (round.signal.aborted) return;
    const again = () => {
      if (!document.hidden) this.restart();
      else document.addEventListener("visibilitychange", again, { once: true, signal: round.signal });
    };
    this.timer = setTimeout(again, this.pauseMs);
    this.hear(answer);
  }

  stop() {
    clearTimeout(this.timer);
    this.controller.abort();
  }
}

/**
 * A part of a page that shows the answer to one request. If that fails, the last answer stays, with its age.
 * @template T
 */
export class Live {
  note = make("p", "note faint wide", "Loading…");
  body = make("div", "content");
  element = make("div", "live", this.note, this.body);
  shown = "";
  answeredAt = 0;

  /**
   * @param {string} path
   * @param {(answer: T) => (ChildNode | string)[]} draw
   */
  constructor(path, draw) {
    this.path = path;
    this.draw = draw;
    this.poll = new Poll(2000, () => this.path, (answer) => this.hear(answer));
    this.poll.restart();
  }

  /** @param {string} path */
  change(path) {
    this.path = path;
    // The old answer is to another question, so it cannot stand in for this one.
    this.answeredAt = 0;
    this.poll.restart();
  }

  /** @param {string | Failure} answer */
  hear(answer) {
    const hasFailed = answer instanceof Failure;
    this.note.hidden = !hasFailed;
    if (!hasFailed) {
      if (answer !== this.shown) patch(this.body, this.draw(JSON.parse(answer)));
      [this.shown, this.answeredAt] = [answer, Date.now()];
    } else if (this.answeredAt && answer.status !== 404) {
      patch(this.note, ["This is from ", since(this.answeredAt), ": ", prose(answer.message)]);
    } else {
      [this.shown, this.answeredAt] = ["", 0];
      this.body.replaceChildren();
      patch(this.note, [prose(answer.message)]);
    }
    this.element.classList.toggle("remembered", hasFailed && !!this.shown);
  }
}
