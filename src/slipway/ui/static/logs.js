// The log panel. It holds only the newest lines, so that no log is too long for it.

import { ask, complain, element, explain, messagesOf, sleep, withdraw } from "./page.js";

const MOST_LINES = 5000;
const MOST_CHARACTERS = 1_000_000;
// Between these, the page answers its user.
const LINES_AT_ONCE = 200;
const COLOURS = 6;

let current = null;

class Panel {
  constructor(box, replica) {
    Object.assign(this, { box, replica, stop: new AbortController(), colours: new Map(), batches: [] });
    // Progress bars stay below the lines, and are redrawn in place.
    this.bars = element("div", "");
  }

  async follow() {
    const url = new URL(this.box.dataset.log, location.href);
    url.searchParams.set("replica", this.replica);
    const { signal } = this.stop;
    while (!signal.aborted) {
      try {
        let first = true;
        for await (const { lines, bars } of messagesOf(await ask(url, { signal }))) {
          // Each connection begins with the end of the log.
          if (first && !signal.aborted) this.clear();
          first = false;
          for (let start = 0; start < lines.length && !signal.aborted; start += LINES_AT_ONCE) {
            this.add(lines.slice(start, start + LINES_AT_ONCE));
            await sleep(0);
          }
          if (bars && !signal.aborted) this.draw(bars);
        }
      } catch (error) {
        if (!signal.aborted) this.say(`${explain(error)} Trying again.`);
      }
      await sleep(2000);
    }
  }

  say(text) {
    document.getElementById("log-state").textContent = text;
  }

  clear() {
    this.say("");
    this.box.replaceChildren();
    this.batches = [];
  }

  add(lines) {
    const { box } = this;
    const atEnd = this.isAtEnd();
    const node = element("div", "");
    node.append(...lines.map(([source, text]) => this.line(source, text)));
    box.insertBefore(node, this.bars.parentNode ? this.bars : null);
    this.batches.push({ node, lines: lines.length, characters: node.textContent.length });
    const total = (key) => this.batches.reduce((sum, batch) => sum + batch[key], 0);
    while (this.batches.length > 1 && (total("lines") > MOST_LINES || total("characters") > MOST_CHARACTERS)) {
      this.batches.shift().node.remove();
    }
    this.count();
    if (atEnd) box.scrollTop = box.scrollHeight;
  }

  filter() {
    for (const line of this.box.querySelectorAll("p")) line.hidden = !matches(line);
    this.count();
    this.box.scrollTop = this.box.scrollHeight;
  }

  count() {
    const number = (selector) => this.box.querySelectorAll(selector).length.toLocaleString("en");
    this.say(wanted() ? `${number("p:not(.note, [hidden])")} of the last ${number("p:not(.note)")} lines` : "");
  }

  draw(bars) {
    const atEnd = this.isAtEnd();
    this.bars.replaceChildren(...bars.map(([source, text]) => this.line(source, text)));
    if (bars.length) this.box.append(this.bars);
    else this.bars.remove();
    if (atEnd) this.box.scrollTop = this.box.scrollHeight;
  }

  isAtEnd() {
    return this.box.scrollHeight - this.box.scrollTop - this.box.clientHeight < 30;
  }

  line(source, text) {
    const line = element("p", source ? "" : "note", text);
    if (source && source !== this.replica) {
      if (!this.colours.has(source)) this.colours.set(source, this.colours.size % COLOURS);
      line.prepend(element("b", `c${this.colours.get(source)}`, `${source} `));
    }
    line.hidden = !matches(line);
    return line;
  }
}

const wanted = () => document.getElementById("log-filter").value.trim().toLowerCase();
const matches = (line) => line.textContent.toLowerCase().includes(wanted());

function attend() {
  // A browser has six connections for all its tabs, so a hidden one gives its own up.
  const box = document.hidden ? null : document.querySelector("[data-log]");
  const replica = box && document.getElementById("replica").value;
  if (current && current.box === box && current.replica === replica) return;
  current?.stop.abort();
  current = box && new Panel(box, replica);
  current?.follow();
}

// The browser saves the file by itself, so that no log is too long for it. A ticket stands in for the key.
async function download(url) {
  try {
    url.searchParams.set("ticket", await (await ask(url, { method: "POST" })).text());
    withdraw("download");
    location.assign(url);
  } catch (error) {
    if (error.status !== 410 || !saveWhatIsShown()) complain("download", error);
  }
}

// A suspended job's logs go with its pods, and this page may have the last copy of their ends.
function saveWhatIsShown() {
  const lines = [...(current?.box.querySelectorAll("p:not(.note)") ?? [])].map((line) => `${line.textContent}\n`);
  if (!lines.length) return false;
  const heading = "==> the log has gone; these are the lines that the page still had <==\n";
  const link = element("a", "");
  link.href = URL.createObjectURL(new Blob([heading, ...lines], { type: "text/plain" }));
  link.download = `${current.replica || document.getElementById("log-choice").dataset.name}.log`;
  link.click();
  withdraw("download");
  return true;
}

document.addEventListener("submit", (event) => {
  const form = event.target;
  if (!form.matches("#log-choice")) return;
  event.preventDefault();
  const url = new URL(form.action);
  url.search = new URLSearchParams(new FormData(form));
  download(url);
});
if (document.querySelector("[data-download-now]")) download(new URL(location.href));

document.addEventListener("shown", attend);
document.addEventListener("visibilitychange", attend);
document.addEventListener("change", attend);
document.addEventListener("input", ({ target }) => target.id === "log-filter" && current?.filter());
document.addEventListener("click", ({ target }) => {
  if (!target.dataset.replica) return;
  document.getElementById("replica").value = target.dataset.replica;
  attend();
});
