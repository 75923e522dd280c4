// One row of the waterfall, and the ruler above the rows.

import { clamp, h } from "./dom.js";
import { compact, count, duration, plural, ticks } from "./format.js";
import { badge, caveats, cost, tokenCount } from "./parts.js";

export const ROW_HEIGHT = 28;
// Deeper spans show their depth as a number, which leaves room for their names.
const DEEPEST_INDENT = 10;

const COLORS = [
  [/^llm_call/, "var(--violet)"],
  [/^(tool_execution|mcp_call)/, "var(--teal)"],
  [/^(memory|reflection|quartermaster)/, "var(--amber)"],
  [/^(agent|actor|delegation|generation|optimizer)/, "var(--blue)"],
];

export function spanColor(span) {
  if (span.status === "error") return "var(--red)";
  return COLORS.find(([pattern]) => pattern.test(span.name))?.[1] ?? "var(--slate)";
}

export function spanMarks(span) {
  return [
    span.gap && badge("warning", "gap", "This parent span is not in the store."),
    span.status === "error" && badge("error", "error", span.status_message),
    span.outcome && badge("warning", span.outcome),
    span.retries > 0 && badge("warning", span.retries === 1 ? "1 retry" : `${span.retries} retries`),
    caveats(span.total),
  ];
}

/** `view` is the stretch of the trace that the timeline shows: {from, to}, in milliseconds. */
function position(view, offset) {
  return (offset - view.from) / (view.to - view.from);
}

function timeline(span, view) {
  const left = position(view, span.offset_ms);
  const right = position(view, span.offset_ms + span.duration_ms);
  if (right < 0 || left > 1) return h("div.track");
  const start = clamp(left, 0, 1);
  const marks = span.events.map((event) => {
    const at = position(view, event.offset_ms);
    return at >= 0 && at <= 1 && h("span.event", { style: { "--at": at }, title: event.name });
  });
  const bar = h("span.bar", { style: { "--at": start, "--length": clamp(right, 0, 1) - start } });
  return h("div.track", bar, marks);
}

export function spanRow(tree, index, { view, selected, matched }) {
  const span = tree.spans[index];
  const inside = tree.descendants(index);
  const tokens = span.total && span.total.tokens_in + span.total.tokens_out;
  const classes = [
    "div.row",
    span.gap && "gap",
    span.outcome && "stopped",
    inside && "parent",
    !span.own_calls && "summed",
    matched && "matched",
  ];
  return h(
    classes.filter(Boolean).join("."),
    {
      id: `row-${index}`,
      role: "treeitem",
      "data-index": index,
      "aria-level": span.depth + 1,
      "aria-selected": String(selected),
      "aria-expanded": inside ? String(tree.isOpen(index)) : null,
      style: { "--depth": Math.min(span.depth, DEEPEST_INDENT), "--color": spanColor(span) },
    },
    h(
      "div.label",
      h("span.guides"),
      h("span.toggle"),
      span.depth > DEEPEST_INDENT && badge("plain", count(span.depth), "Depth"),
      h(
        "span.name",
        { title: `${span.name} ${span.subject}` },
        span.name,
        " ",
        h("span.muted", span.subject),
      ),
      tree.folded.has(index) && badge("plain", `+${count(inside)}`, `${plural(inside, "span")} folded away`),
      spanMarks(span),
    ),
    timeline(span, view),
    h("div.number.duration", span.gap ? "" : duration(span.duration_ms)),
    h("div.number.self", span.gap ? "" : duration(span.self_ms)),
    h("div.number.tokens", tokens ? tokenCount(span.total, tokens, compact) : ""),
    h("div.number.cost", span.total && cost(span.total)),
  );
}

export function headings(view) {
  const length = view.to - view.from;
  const marks = ticks(0, length, 5)
    .filter((offset) => offset < length * 0.82)
    .map((offset) => h("span.tick", { style: { "--at": offset / length } }, duration(offset)));
  const summed = "A parent shows, in grey, the sum of the calls beneath it.";
  return [
    h("div.label", "Span"),
    h("div.track", marks),
    h("div.number.duration", "Time"),
    h("div.number.self", { title: "Time that no child span covers." }, "Self"),
    h("div.number.tokens", { title: summed }, "Tokens"),
    h("div.number.cost", { title: summed }, "Cost"),
  ];
}
