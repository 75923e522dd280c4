// Small pieces that the waterfall and the other views share.

import { h } from "./dom.js";
import { count, money, plural } from "./format.js";

/** `tone` is "error", "warning", "good" or "plain". */
export function badge(tone, text, title) {
  return h(`span.badge.${tone}`, { title }, text);
}

export function errorBadge(errors) {
  return errors > 0 && badge("error", plural(errors, "error"));
}

/** A cost, with the exact amount on hover. An unknown cost never reads as free. */
export function cost(usage) {
  if (!usage?.calls) return h("span.muted", "–");
  if (Number(usage.cost_usd) === 0 && usage.unpriced_calls + usage.incomplete_calls > 0) {
    return h("span.muted", "unknown");
  }
  return h("span", { title: `$${usage.cost_usd}` }, money(usage.cost_usd));
}

/** With incomplete calls, a count of tokens is only the least that was used. */
export function tokenCount(usage, amount = usage.tokens_in + usage.tokens_out, format = count) {
  if (!usage.incomplete_calls) return format(amount);
  if (usage.tokens_in + usage.tokens_out === 0) return h("span.muted", "unknown");
  return h(
    "span",
    { title: `At least: ${plural(usage.incomplete_calls, "call")} incomplete` },
    `≥ ${format(amount)}`,
  );
}

/** Why a cost may fall short. These stand beside every total. */
export function caveats(usage) {
  const reasons = [
    [
      usage?.unpriced_calls,
      "unpriced",
      "Calls with no price for some or all of their usage. The known part counts.",
    ],
    [usage?.incomplete_calls, "incomplete", "Calls whose provider reported part of the usage, or none."],
  ];
  return reasons
    .filter(([amount]) => amount > 0)
    .map(([amount, word, title]) => badge("warning", `${count(amount)} ${word}`, title));
}

export function figure(label, value, ...notes) {
  return h(
    "div.figure",
    { "data-figure": label },
    h("dt", label),
    h("dd.value", value),
    h("dd.notes", notes),
  );
}

export function usageFigures(usage, label = "Cost") {
  return [
    figure(label, cost(usage), h("span", plural(usage.calls, "call")), caveats(usage)),
    figure(
      "Tokens",
      tokenCount(usage),
      usage.tokens_in + usage.tokens_out > 0 &&
        `${count(usage.tokens_in)} in · ${count(usage.tokens_out)} out`,
    ),
  ];
}

export function meter(share, color = "var(--accent)") {
  const style = { "--share": share || 0, "--color": color };
  return h("span.meter", { style, "aria-hidden": "true" });
}

/** The warning that records never reached the store, if the server sent one. */
export function droppedNotice(text) {
  return text && h("p.notice", h("strong", "Totals may fall short. "), text);
}

/** The server's sentences on why figures may mislead. */
export function notices(sentences) {
  const item = (text) => h("li", text);
  return sentences.length > 0 && h("ul.notice", sentences.map(item));
}

/** Each field, such as tenant_id, with its values. */
export function attributionNotes(attribution) {
  const note = ([name, values]) => h("span.name", `${name} `, h("span.stated", values.join(", ")));
  return Object.entries(attribution).map(note);
}
