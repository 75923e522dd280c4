// The pane beside the waterfall, which says everything about one span.

import { chat, scoreList } from "./chat.js";
import { h } from "./dom.js";
import { count, duration, percent, plural, timestamp } from "./format.js";
import { figure, meter, usageFigures } from "./parts.js";
import { spanColor, spanMarks } from "./rows.js";

const LIMITED = ["attribute", "event", "link"];
const SLOWEST_SHOWN = 5;
const LONGEST_BESIDE_ITS_KEY = 60;

function section(title, ...content) {
  return h("section", h("h3", title), content);
}

function fields(pairs) {
  const field = ([key, value]) => {
    const isLong =
      typeof value === "string" && (value.length > LONGEST_BESIDE_ITS_KEY || value.includes("\n"));
    return h(isLong ? "div.long" : "div", h("dt", key), h("dd", value));
  };
  return h("dl.fields", pairs.map(field));
}

/** Self time beneath a span, added up by name: the answer to "why was it slow?" */
function slowest(tree, top, select) {
  const groups = new Map();
  let all = 0;
  for (const index of tree.subtree(top)) {
    const span = tree.spans[index];
    if (span.gap) continue;
    const label = `${span.name} ${span.subject}`;
    if (!groups.has(label)) groups.set(label, { worst: index, spans: 0, time: 0 });
    const group = groups.get(label);
    if (span.self_ms > tree.spans[group.worst].self_ms) group.worst = index;
    group.spans += 1;
    group.time += span.self_ms;
    all += span.self_ms;
  }
  const item = ({ worst, spans: amount, time }) => {
    const { name, subject } = tree.spans[worst];
    const link = { type: "button", title: "Go to the slowest of these", onclick: () => select(worst) };
    return h(
      "li",
      h("button.name", link, name, " ", h("span.muted", subject, amount > 1 && ` ×${count(amount)}`)),
      h("span.number", duration(time)),
      meter(time / all, spanColor({ name })),
    );
  };
  const ranked = [...groups.values()].sort((a, b) => b.time - a.time);
  return section("Where the time went", h("ol.slowest", ranked.slice(0, SLOWEST_SHOWN).map(item)));
}

function eventItem(event, span) {
  const after = event.offset_ms - span.offset_ms;
  const when = h("span.muted", `${after < 0 ? "−" : "+"}${duration(Math.abs(after))}`);
  const open = span.events.length <= 3 || event.name === "exception";
  return h("details", { open }, h("summary", event.name, " ", when), fields(event.attributes));
}

function linkItem(link, hrefOf) {
  const trace = hrefOf ? h("a", { href: hrefOf(link) }, link.trace_id) : link.trace_id;
  return fields([["trace", trace], ["span", link.span_id], ...link.attributes]);
}

function timeFigures(span) {
  const share = span.duration_ms > 0 && `${percent(span.self_ms / span.duration_ms)} of the span`;
  return [
    figure("Duration", duration(span.duration_ms), `starts at ${duration(span.offset_ms)}`),
    figure("Self time", duration(span.self_ms), share),
  ];
}

const GAP_NOTICE =
  "The spans beneath name a parent that cannot be shown above them. " +
  "A missing one may still be running, belong to another service, or have been dropped.";

/** `hrefOf({trace_id, span_id})` gives the address of a linked span, where there is a server to ask. */
export function spanDetail(trace, tree, index, { hrefOf, select }) {
  const span = tree.spans[index];
  const scores = trace.scores.filter((score) =>
    score.span_id ? score.span_id === span.span_id : index === 0,
  );
  const dropped = span.dropped.flatMap((amount, at) => (amount ? plural(amount, LIMITED[at]) : []));
  const identity = [
    ["span", span.span_id],
    [span.remote_parent ? "parent (remote)" : "parent", span.parent_id],
    ["kind", span.kind],
    ["status", span.status],
    ["start (UTC)", !span.gap && timestamp(trace.start_ms + span.offset_ms)],
  ];
  const sections = [
    ["Attributes", span.attributes.length ? [span.attributes] : [], fields],
    ["Events", span.events, (event) => eventItem(event, span)],
    ["Links", span.links, (link) => linkItem(link, hrefOf)],
  ];
  return [
    h(
      "header",
      { style: { "--color": spanColor(span) } },
      h("h2", span.name, " ", h("span.muted", span.subject)),
      h("div.notes", spanMarks({ ...span, total: null })),
    ),
    span.gap && h("p.notice", GAP_NOTICE),
    span.status_message
      ? h(span.status === "error" ? "p.notice.error" : "p.notice", span.status_message)
      : null,
    dropped.length > 0 && h("p.notice", `Dropped at the span's limits: ${dropped.join(", ")}.`),
    h("dl.figures", !span.gap && timeFigures(span), span.total && usageFigures(span.total)),
    scores.length > 0 && section("Scores", scoreList(scores)),
    span.messages && section("Messages", chat(span.messages)),
    tree.descendants(index) > 0 && slowest(tree, index, select),
    sections.map(
      ([title, items, show]) =>
        items.length > 0 &&
        section(
          title,
          items.map((item) => show(item)),
        ),
    ),
    section("Span", fields(identity.filter(([, value]) => value))),
  ];
}
