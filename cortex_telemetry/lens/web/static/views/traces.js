// The list of traces, and one trace.

import { api, apiHref, changed, filters, here, href, period, spanHref, WHERE } from "../address.js";
import { choice, field, filterBar, periodPicker, queryForm } from "../controls.js";
import { h, refill } from "../dom.js";
import { count, duration, timestamp } from "../format.js";
import { failure, heading, later, message, table, tableRows } from "../layout.js";
import { badge, caveats, cost, droppedNotice, errorBadge, meter, tokenCount } from "../parts.js";
import { BILLED_FIELDS, spendSummary } from "../spending.js";
import { Waterfall } from "../waterfall.js";

const ATTRIBUTION = { tenant_id: "Tenant", user_id: "User", feature: "Feature" };

function columnsFor(traces) {
  const longest = Math.max(...traces.map((trace) => trace.duration_ms));
  const name = (trace) =>
    h(
      "div.inline",
      h("a.name", { href: spanHref({ trace_id: trace.trace_id }) }, trace.name),
      h("code.muted.optional", trace.trace_id.slice(0, 8)),
      errorBadge(trace.errors),
      trace.has_gap && badge("warning", "gap", "A parent span is not in the store."),
    );
  const attribution = ([key, title]) => ({
    title,
    type: "optional key",
    cell: (trace) =>
      trace[key] && h("a.name.quiet", { href: changed({ [WHERE + key]: trace[key] }) }, trace[key]),
  });
  return [
    { title: "Trace", type: "wide", cell: name },
    ...Object.entries(ATTRIBUTION)
      .filter(([key]) => traces.some((trace) => trace[key]))
      .map(attribution),
    { title: "Started (UTC)", type: "optional muted", cell: (trace) => timestamp(trace.start_ms) },
    { title: "Duration", type: "number", cell: (trace) => duration(trace.duration_ms) },
    { title: "", type: "optional share", cell: (trace) => meter(Math.min(1, trace.duration_ms / longest)) },
    { title: "Spans", type: "optional number", cell: (trace) => count(trace.spans) },
    { title: "Tokens", type: "optional number", cell: ({ usage }) => usage.calls > 0 && tokenCount(usage) },
    { title: "Cost", type: "number", cell: ({ usage }) => h("div.beside", caveats(usage), cost(usage)) },
  ];
}

function traceList(query, page) {
  if (!page.traces.length) {
    const isFiltered = Object.keys(query).length > 0;
    const clear = h("a", { href: href("traces") }, "Clear the search, the filters and the period");
    return h("div.card", isFiltered ? message("No trace matches", clear) : message("No traces yet"));
  }
  const columns = columnsFor(page.traces);
  const list = table(columns, page.traces);
  const footer = h("footer");
  const showMore = async (after) => {
    refill(footer, h("span.muted", "Loading…"));
    const more = await api("traces", { ...query, after });
    const rows = tableRows(columns, more.traces);
    list.querySelector("tbody").append(...rows);
    rows[0]?.querySelector("a").focus();
    offer(more.next);
  };
  const offer = (after) => {
    const onclick = () => showMore(after).catch((error) => refill(footer, failure(error)));
    refill(footer, after && h("button", { type: "button", onclick }, "Show more"));
  };
  offer(page.next);
  return h("div.card", list, footer);
}

/** The bill of whoever the filters name, such as one tenant. A filter on a tool names nobody. */
function filteredSpend(query) {
  const names = Object.keys(filters(query)).map((name) => name.slice(WHERE.length));
  if (!names.length || !names.every((name) => BILLED_FIELDS.includes(name))) return null;
  const by = names.includes("model") ? "tenant_id" : "model";
  const explorer = href("cost", { ...period(query), ...filters(query), by });
  return spendSummary(query, h("a", { href: explorer }, "Break it down"));
}

export function tracesView(query) {
  return [
    heading("Traces", periodPicker(query)),
    h(
      "div.toolbar.filters",
      queryForm(
        field(query, "search", "Search span names, attributes and trace ids", { type: "search" }),
        choice(query, "status", "Status", { "": "Any status", error: "With errors", ok: "Without errors" }),
        choice(query, "order", "Order", { "": "Newest first", slowest: "Slowest first" }),
        field(query, "min_duration", "Slower than", { title: "A duration, such as 500ms or 2s" }),
      ),
      filterBar(query),
    ),
    filteredSpend(query),
    later(api("traces", query), (page) => [droppedNotice(page.dropped), traceList(query, page)]),
  ];
}

export async function traceView(query, id) {
  const trace = await api("trace", { id });
  const { trace_id } = trace;
  const run = trace.spans.find((span) => span.name === "optimizer_run");
  const onSelect = ({ span_id }) => {
    const isStillShown = [`traces/${id}`, `traces/${trace_id}`].includes(here().path);
    if (isStillShown) history.replaceState(null, "", spanHref({ trace_id, span_id }));
  };
  const file = { href: apiHref("trace.html", { id: trace_id }), download: `trace-${trace_id}.html` };
  return new Waterfall(trace, {
    spanId: query.span,
    hrefOf: spanHref,
    onSelect,
    actions: [
      h("a", file, "Save as HTML"),
      run && h("a", { href: href(`optimizers/${trace_id}/${run.span_id}`) }, "Optimizer run"),
    ],
  }).element;
}
