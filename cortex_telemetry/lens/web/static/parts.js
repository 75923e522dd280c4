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

export function tokenCount(usage) {
  const amount = usage.tokens_in + usage.tokens_out;
  return amount === 0 && usage.incomplete_calls > 0 ? h("span.muted", "unknown") : count(amount);
}

/** Why a cost may fall short. These stand beside every total. */
export function caveats(usage) {
  const reasons = [
    [usage?.unpriced_calls, "unpriced", "Calls to a model with no price. Their tokens count."],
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
