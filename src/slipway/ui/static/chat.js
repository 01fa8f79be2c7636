// The chat panel. The conversation is what the page shows, and is kept nowhere else.

import { ask, element, explain, messagesOf } from "./page.js";

const form = document.querySelector("[data-chat]");
const box = form?.querySelector(".messages");
let answering = null;

function add(className, text) {
  const message = box.appendChild(element("p", className, text));
  box.scrollTop = box.scrollHeight;
  return message;
}

function question() {
  const messages = [...box.querySelectorAll(".user, .assistant")];
  const number = (name) => (form.elements[name].value ? Number(form.elements[name].value) : null);
  return JSON.stringify({
    messages: messages.map((each) => ({ role: each.className, content: each.textContent })),
    max_tokens: number("max_tokens"),
    temperature: number("temperature"),
    api_key: form.elements.api_key.value,
    token: form.elements.token.value,
  });
}

async function converse(text) {
  const button = form.querySelector(".composer button");
  box.querySelector(".notice")?.remove();
  const asked = add("user", text);
  const body = question();
  const reply = add("assistant", "");
  reply.dataset.note = "…";
  answering = new AbortController();
  [button.textContent, box.ariaBusy] = ["Cancel", "true"];
  try {
    const response = await ask(form.dataset.chat, { method: "POST", body, signal: answering.signal });
    for await (const piece of messagesOf(response)) {
      const atEnd = box.scrollHeight - box.scrollTop - box.clientHeight < 30;
      if (piece.note) reply.dataset.note = piece.note;
      else reply.append(piece.text);
      if (atEnd) box.scrollTop = box.scrollHeight;
    }
  } catch (error) {
    if (error.name !== "AbortError") add("notice bad", explain(error));
    if (!reply.textContent) {
      // The question goes back to where it was typed, to be sent again.
      if (asked.isConnected) form.elements.message.value ||= text;
      asked.remove();
      reply.remove();
    }
  }
  answering = null;
  [button.textContent, box.ariaBusy] = ["Send", "false"];
}

form?.addEventListener("submit", (event) => {
  event.preventDefault();
  const text = form.elements.message.value.trim();
  if (answering) return answering.abort();
  form.elements.message.value = "";
  if (text) converse(text);
});

form?.elements.message.addEventListener("keydown", (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  if (!answering) form.requestSubmit();
});

form?.querySelector("[data-clear]").addEventListener("click", () => {
  answering?.abort();
  box.replaceChildren();
});
