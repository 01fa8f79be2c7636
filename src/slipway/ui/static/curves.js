// The card of curves, and a job's progress. The server sends all that is to be shown, whenever it changes.

import { Chart } from "./chart.js";
import { ask, element, explain, messagesOf, sentence, sleep } from "./page.js";

const DARK = matchMedia("(prefers-color-scheme: dark)");
const NONE = "No metrics so far. They are read from lines such as “step=10 loss=0.25”, lines of JSON, and progress bars.";

let current = null;

class Card {
  constructor(box) {
    Object.assign(this, { box, charts: new Map(), message: null, stop: null, words: "" });
  }

  async follow() {
    this.pause();
    const { signal } = (this.stop = new AbortController());
    const url = new URL(this.box.dataset.curves, location.href);
    url.searchParams.set("metric", this.words);
    while (!signal.aborted) {
      try {
        for await (const message of messagesOf(await ask(url, { method: "POST", signal }))) {
          if (message.charts && !signal.aborted) this.show(message);
          if (message.isFinal) return;
        }
      } catch (error) {
        if (!signal.aborted) this.say(`${explain(error)} Trying again.`);
      }
      await sleep(2000);
    }
  }

  pause() {
    this.stop?.abort();
    this.stop = null;
  }

  say(text) {
    this.box.querySelector("#curves-state").textContent = text;
  }

  show(message) {
    this.message = message;
    const { charts, rows, notes, isPreview } = message;
    const isEmpty = !charts.length && !rows.length;
    this.box.dataset.state = isPreview ? "preview" : "whole";
    this.box.querySelector("#curve-tools").hidden = isEmpty && !this.words;
    if (isPreview) this.say("Drawn from a sample, while the rest of this long log is read…");
    else if (isEmpty && this.words) this.say("No metric has such a name.");
    else this.say(isEmpty && !notes.length ? NONE.replace(" so far", message.isFinal ? "" : " so far") : "");
    this.draw();
    this.box.querySelector(".last-values").replaceChildren(...(rows.length ? [lastValues(message)] : []));
    // A note may begin with a name, which must stay as it is.
    this.box.querySelector(".curve-notes").replaceChildren(...notes.map((note) => element("li", "", `Note: ${note}.`)));
    showProgress(message.progress);
  }

  draw() {
    const wanted = new Map(this.message.charts.map((chart) => [`${chart.name} ${chart.axis}`, chart]));
    for (const [key, chart] of this.charts) {
      if (wanted.has(key)) continue;
      chart.remove();
      this.charts.delete(key);
    }
    const grid = this.box.querySelector(".charts");
    // All are placed before any is drawn, since their number sets their width.
    [...wanted.keys()].forEach((key, index) => {
      if (!this.charts.has(key)) this.charts.set(key, new Chart());
      const { node } = this.charts.get(key);
      if (grid.children[index] !== node) grid.insertBefore(node, grid.children[index] ?? null);
    });
    const look = { logScale: this.box.querySelector("#log-scale").checked, theme: DARK.matches };
    for (const [key, chart] of wanted) this.charts.get(key).update(chart, look);
  }
}

function lastValues({ labels, rows }) {
  if (labels.length === 1) {
    const facts = element("dl", "facts");
    for (const [name, value] of rows) {
      facts.appendChild(element("div", "")).append(element("dt", "", name), element("dd", "", value));
    }
    return facts;
  }
  const table = element("table", "");
  const headings = labels.map((label, place) => element("th", `run${place}`, label));
  table.createTHead().insertRow().append(element("th", "quiet", "Last value"), ...headings);
  const body = table.createTBody();
  for (const [name, ...values] of rows) {
    body.insertRow().append(element("th", "", name), ...values.map((value) => element("td", "", value || "–")));
  }
  return table;
}

function showProgress(progress) {
  const box = document.getElementById("progress");
  if (!box) return;
  box.hidden = !progress;
  if (!progress) return;
  box.querySelector("progress").value = progress.fraction;
  box.querySelector("span").textContent = sentence(progress.text).slice(0, -1);
}

function attend() {
  const box = document.querySelector("[data-curves]");
  if (current?.box !== box) {
    current?.pause();
    current = box && new Card(box);
  }
  // A browser has six connections for all its tabs, so a hidden one gives its own up.
  if (document.hidden && !current?.message?.isFinal) current?.pause();
  else if (current && !current.stop) current.follow();
}

let typing = null;
document.addEventListener("input", ({ target }) => {
  if (target.id === "log-scale") current.draw();
  if (target.id !== "metric-filter") return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    current.words = target.value.trim();
    current.follow();
  }, 300);
});
DARK.addEventListener("change", () => current?.message && current.draw());
document.addEventListener("shown", attend);
document.addEventListener("visibilitychange", attend);
attend();
