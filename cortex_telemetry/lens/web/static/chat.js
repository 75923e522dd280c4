// Captured prompts and replies as a chat, and the scores that were given to them.

import { h } from "./dom.js";
import { badge } from "./parts.js";

const ROLES = ["system", "user", "assistant", "tool"];
// A system prompt or a tool's output longer than this starts folded.
const LONGEST_OPEN = 400;

function chatMessage({ role, text, tool_calls: toolCalls }) {
  const toolCall = ({ name, arguments: given }) => h("div.tool-call", badge("good", name), h("code", given));
  const open = text.length <= LONGEST_OPEN || role === "user" || role === "assistant";
  return h(
    "details.said",
    { open, "data-role": ROLES.includes(role) ? role : "other" },
    h("summary", h("span.role", role), h("span.name", !open && text.slice(0, LONGEST_OPEN))),
    text ? h("p", text) : null,
    toolCalls.map(toolCall),
  );
}

export function chat(messages) {
  return h("div.chat", messages.map(chatMessage));
}

export function scoreBadge({ name, value, comment }) {
  return badge("plain", `${name} ${value}`, comment);
}

export function scoreList(scores) {
  const item = (score) => h("li", scoreBadge(score), " ", h("span.muted", score.comment));
  return h("ul.scores", { "aria-label": "Scores" }, scores.map(item));
}
