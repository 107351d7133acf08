// The token. A new tab borrows it from an open one, so that it is in no link, no cookie and no lasting storage.

const PREFIX = "#token=";
/** It reaches only pages of this address and port, which are those that the token is sent to anyway. */
const tabs = new BroadcastChannel("token");
let isAccepted = false;

tabs.addEventListener("message", ({ data }) => {
  if (data === null && isAccepted) tabs.postMessage(token());
  else if (typeof data === "string" && !isAccepted) keep(data);
});

/** @param {string} text */
function keep(text) {
  // Anything else could not be sent in a header.
  sessionStorage.setItem("token", text.replace(/\W/g, ""));
}

export function token() {
  return sessionStorage.getItem("token") ?? "";
}

/** Moves the token out of the address, so that it is in no history, bookmark or shared screen. */
export function takeToken() {
  if (location.hash.startsWith(PREFIX)) {
    keep(location.hash.slice(PREFIX.length));
    isAccepted = false;
    history.replaceState(null, "", "#/");
  }
}

/**
 * Waits a moment for another tab to answer.
 * @returns {Promise<unknown>}
 */
export function borrowToken() {
  tabs.postMessage(null);
  return new Promise((resolve) => {
    tabs.addEventListener("message", resolve, { once: true });
    setTimeout(resolve, 500);
  });
}

/**
 * @param {string} offered
 * @param {boolean} wasAccepted
 */
export function judgeToken(offered, wasAccepted) {
  if (offered !== token()) return;
  isAccepted = wasAccepted;
  if (!wasAccepted) sessionStorage.removeItem("token");
}
