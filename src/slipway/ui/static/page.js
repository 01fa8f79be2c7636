// Asking the server, and bringing the page in step with its answer. Nothing here builds markup from text.

export class Refusal extends Error {
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

const UNREACHABLE = "shared" in document.body.dataset
  ? "the dashboard does not answer, or your login at its proxy has expired; if this lasts, reload the page"
  : "the dashboard does not answer; is `slipway ui` still running?";
const EXPIRED = "your login has expired; reload the page";

export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export function sentence(text) {
  return text.charAt(0).toUpperCase() + text.slice(1) + (/[.?]$/.test(text) ? "" : ".");
}

export function element(tag, className, text = "") {
  return Object.assign(document.createElement(tag), { className, textContent: text });
}

// Unlike a cookie, local storage is not shared with the host's other ports. `slipway ui` gives its key in the link;
// a shared dashboard takes the one that comes with the sign-in.
function key() {
  if (!localStorage.getItem("slipway-key")) {
    localStorage.setItem("slipway-key", crypto.getRandomValues(new Uint32Array(8)).join("-"));
  }
  return localStorage.getItem("slipway-key");
}

export async function ask(url, options = {}) {
  // Asked for JSON, oauth2-proxy answers 401. Otherwise each refresh would begin a login, and spoil one in another tab.
  const headers = { Accept: "text/html, application/json", "X-Requested-With": "slipway", "X-Slipway-Key": key() };
  let response;
  try {
    response = await fetch(url, { ...options, headers });
  } catch (error) {
    if (error.name === "AbortError") throw error;
    throw new Refusal(0, error.name === "TimeoutError" ? "no answer came in time" : UNREACHABLE);
  }
  // A form that leads on has worked, even if the page that it leads to is refused.
  const ledOn = response.redirected && options.method === "POST";
  if (response.ok || ledOn || (response.status === 422 && isPage(response))) return response;
  const { status } = response;
  if (response.headers.get("Content-Type")?.startsWith("text/plain")) throw new Refusal(status, await response.text());
  // Whatever is not plain text comes from a proxy.
  throw new Refusal(status, status === 401 || status === 403 ? EXPIRED : `the dashboard's proxy answers ${status}`);
}

const isPage = (response) => response.headers.get("Content-Type")?.startsWith("text/html");

// Yields each JSON line of a response, and throws the one that is an error.
export async function* messagesOf(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = ""; ; ) {
    const { done, value } = await reader.read();
    if (done) return;
    const lines = (rest + value).split("\n");
    rest = lines.pop();
    for (const message of lines.map((line) => JSON.parse(line))) {
      if (message.error) throw new Refusal(500, message.error);
      yield message;
    }
  }
}

export const explain = (error) => sentence(error instanceof Refusal ? error.message : "the connection was lost");

let complainant = null;

// Only who put a complaint up takes it down: a refresh that works says nothing of a refused action.
export function complain(who, error, more = "") {
  const banner = document.getElementById("banner");
  const text = `${explain(error)} ${more}`;
  if (complainant !== who || banner.firstChild?.data !== text) {
    const expired = error.status === 401 && document.querySelector("form[action='/sign-out']");
    const button = element("button", "small", expired ? "Sign in again" : "Dismiss");
    // In another tab, so that what has been typed in this one stays.
    button.onclick = () => (expired ? window.open("/", "_blank") : withdraw(who));
    banner.replaceChildren(text, ...(expired || who !== "refresh" ? [button] : []));
  }
  complainant = who;
  banner.hidden = false;
  document.body.classList.toggle("stale", who === "refresh");
}

export function withdraw(who) {
  if (complainant !== who) return;
  complainant = null;
  document.getElementById("banner").hidden = true;
  document.body.classList.remove("stale");
}

const CLOCK = new Intl.DateTimeFormat(undefined, {
  month: "short", day: "numeric", hour: "2-digit", minute: "2-digit", second: "2-digit", hourCycle: "h23",
});

export function localize(root) {
  for (const time of root.querySelectorAll("time")) {
    time.title = CLOCK.format(new Date(time.dateTime));
    if ("clock" in time.dataset) time.textContent = time.title;
  }
}

export function show(html) {
  const page = new DOMParser().parseFromString(html, "text/html");
  const main = page.getElementById("main");
  if (!main) throw new Refusal(401, EXPIRED);
  localize(main);
  // The links at the top carry the chosen namespace.
  for (const id of ["main", "brand", "sections"]) {
    if (page.getElementById(id)) morph(document.getElementById(id), page.getElementById(id));
  }
  document.dispatchEvent(new Event("shown"));
}

// Changes only what differs, so that focus, selection, scrolling and typed text stay.
function morph(old, fresh) {
  if (old.nodeType !== Node.ELEMENT_NODE) {
    if (old.data !== fresh.data) old.data = fresh.data;
    return;
  }
  if ("keep" in old.dataset || old.isEqualNode(fresh)) return;
  for (const { name } of [...old.attributes]) {
    if (!fresh.hasAttribute(name) && !["open", "aria-disabled"].includes(name)) old.removeAttribute(name);
  }
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  if (old instanceof HTMLSelectElement) morphChoices(old, fresh);
  else morphChildren(old, fresh);
}

function morphChoices(old, fresh) {
  const labels = (select) => [...select.options].map((option) => option.text).join("\n");
  const value = "ownChoice" in old.dataset ? old.value : fresh.value;
  if (labels(old) !== labels(fresh)) {
    // A replica that is chosen stays on offer between two attempts.
    if (![...fresh.options].some((option) => option.value === value)) fresh.add(new Option(value));
    if (labels(old) !== labels(fresh)) old.replaceChildren(...fresh.childNodes);
  }
  if (old.value !== value) old.value = value;
}

// A form's `id` would be shadowed by a field of that name.
const keyOf = (node) => node.getAttribute?.("id");

function morphChildren(old, fresh) {
  const wanted = new Set([...fresh.children].map(keyOf));
  const keyed = new Map();
  for (const child of [...old.children].filter(keyOf)) {
    if (wanted.has(keyOf(child))) keyed.set(keyOf(child), child);
    else child.remove();
  }
  let next = old.firstChild;
  const dropNext = () => {
    const dropped = next;
    next = next.nextSibling;
    dropped.remove();
  };
  for (const child of [...fresh.childNodes]) {
    const match = keyOf(child) ? keyed.get(keyOf(child)) : next && !keyOf(next) && next;
    if (!match || match.nodeName !== child.nodeName) {
      old.insertBefore(child, next);
      continue;
    }
    // To move a node would take the focus from it.
    while (next && next !== match && !keyOf(next)) dropNext();
    if (next === match) next = next.nextSibling;
    else old.insertBefore(match, next);
    morph(match, child);
  }
  while (next) dropNext();
}
