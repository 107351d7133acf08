// Picks the page from the address, and keeps the header and the overview current.

import { Failure } from "./api.js";
import { eventsPage } from "./events.js";
import { Header } from "./header.js";
import { Poll } from "./live.js";
import { nodePage } from "./node.js";
import { OverviewPage } from "./overview.js";
import { byId } from "./parts.js";
import { refreshAges } from "./time.js";
import { takeToken } from "./token.js";

/** @typedef {{sections: HTMLElement[], polls: Poll[]}} Page */

const header = new Header();
const overviewPage = new OverviewPage(askAfresh);
const overviewPoll = new Poll(1000, () => `overview/${seen}${overviewPage.query()}`, hear);
/** The version of the overview that is shown. */
let seen = 0;
/** @type {Page | undefined} */
let page;

/** @param {string | Failure} answer */
function hear(answer) {
  if (answer instanceof Failure) {
    seen = 0;
    return header.hear(answer);
  }
  /** @type {import("./api.js").OverviewReply} */
  const reply = JSON.parse(answer);
  seen = reply.version;
  header.hear(reply);
  if (reply.overview) overviewPage.update(reply.overview, reply.found);
}

function askAfresh() {
  seen = 0;
  overviewPoll.restart();
}

function route() {
  takeToken();
  const [, path, search] = location.hash.match(/^([^?]*)(.*)/) ?? [];
  const [, kind, name] = path.split("/");
  const parameters = new URLSearchParams(search);
  page?.polls.forEach((poll) => poll.stop());
  overviewPage.close();
  if (kind === "events") page = eventsPage(parameters);
  else page = kind === "nodes" && name ? nodePage(name) : overviewPage.open(parameters);
  byId("page").replaceChildren(...page.sections);
  scrollTo(0, 0);
  askAfresh();
}

addEventListener("hashchange", route);
route();
setInterval(() => {
  header.draw();
  refreshAges();
}, 1000);
