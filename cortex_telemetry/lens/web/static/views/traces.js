// The list of traces, and one trace.

import {
  api,
  apiHref,
  filteredField,
  filters,
  here,
  href,
  period,
  sessionHref,
  spanHref,
} from "../address.js";
import { attributionColumns, costColumn, scoreColumns, tokensColumn } from "../columns.js";
import { carryingLink, chip, choice, field, filterBar, periodPicker, searchField } from "../controls.js";
import { h } from "../dom.js";
import { count, duration, timestamp } from "../format.js";
import { heading, message } from "../layout.js";
import { visitMemory } from "../memory.js";
import { pagedTable } from "../paging.js";
import { badge, cost, errorBadge, meter } from "../parts.js";
import { BILLED_FIELDS, spendSummary } from "../spending.js";
import { Waterfall } from "../waterfall.js";

const ORDERS = { "": "Newest first", slowest: "Slowest first", cost: "Costliest first" };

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
  const isPartlyChosen = traces.some(({ chosen, usage }) => chosen && chosen.calls < usage.calls);
  const costs = isPartlyChosen
    ? [
        { title: "Whole trace", type: "number", cell: ({ usage }) => cost(usage) },
        costColumn("These calls", "chosen"),
      ]
    : [costColumn("Cost", "usage")];
  return [
    { title: "Trace", type: "wide", cell: name },
    ...attributionColumns(traces),
    ...scoreColumns(traces, "Scores"),
    { title: "Started (UTC)", type: "optional muted", cell: (trace) => timestamp(trace.start_ms) },
    {
      title: "Duration",
      type: "number timed",
      cell: (trace) => [duration(trace.duration_ms), meter(trace.duration_ms / longest)],
    },
    { title: "Spans", type: "optional number", cell: (trace) => count(trace.spans) },
    tokensColumn,
    ...costs,
  ];
}

/** The bill of the calls that the list was opened from, or of whoever the filters name, such as a tenant. */
function filteredSpend(query) {
  const names = Object.keys(filters(query)).map(filteredField);
  if (!query.by_calls && !(names.length && names.every((name) => BILLED_FIELDS.includes(name)))) return null;
  const by = names.includes("model") ? "tenant_id" : "model";
  const explorer = (chosen) => href("cost", { ...period(chosen), ...filters(chosen), by });
  return spendSummary(query, carryingLink("a", explorer, {}, "Break it down"));
}

export function tracesView(query) {
  const clear = h("a", { href: href("traces") }, "Clear the search, the filters and the period");
  const none = Object.keys(query).length ? message("No trace matches", clear) : message("No traces yet");
  return [
    heading("Traces", periodPicker(query)),
    h(
      "div.toolbar.filters",
      searchField(query, "Search names, attributes and ids"),
      choice(query, "status", "Status", { "": "Any status", error: "With errors", ok: "Without errors" }),
      choice(query, "order", "Order", ORDERS),
      field(query, "min_duration", "Slower than", { title: "A duration, such as 500ms or 2s" }),
      filterBar(query),
      query.name && chip("name", `with a span named ${query.name}`),
      query.by_calls && chip("by_calls", "by the time of their calls"),
    ),
    filteredSpend(query),
    pagedTable("traces", query, columnsFor, none),
  ];
}

export async function traceView(query, id) {
  const memory = visitMemory();
  const trace = await api("trace", { id });
  const { trace_id } = trace;
  const run = trace.spans.find((span) => span.name === "optimizer_run");
  const onSelect = ({ span_id }) => {
    const isStillShown = [`traces/${id}`, `traces/${trace_id}`].includes(here().path);
    if (isStillShown) history.replaceState(history.state, "", spanHref({ trace_id, span_id }));
  };
  const file = { href: apiHref("trace.html", { id: trace_id }), download: `trace-${trace_id}.html` };
  return new Waterfall(trace, {
    spanId: query.span,
    hrefOf: spanHref,
    onSelect,
    memory,
    actions: [
      h("a", file, "Save as HTML"),
      trace.session_id != null && h("a", { href: sessionHref(trace.session_id) }, "Session"),
      run && h("a", { href: href(`optimizers/${trace_id}/${run.span_id}`) }, "Optimizer run"),
    ],
  }).element;
}
