// Spend, tokens, latency and errors over time, with the top tenants, models and tools.

import { api, filterOf, href, period } from "../address.js";
import { periodPicker } from "../controls.js";
import { h } from "../dom.js";
import { compact, count, duration, percent, plural } from "../format.js";
import { card, heading, keyLink, later, message, table } from "../layout.js";
import { caveats, cost, droppedNotice, figure, meter, usageFigures } from "../parts.js";
import { legend } from "../plot.js";
import { spendChart, spendersHref } from "../spending.js";
import { lines, stackedBars } from "../timecharts.js";

const TOKENS = [
  { label: "Input", color: "var(--violet)", value: (each) => each.tokens_in },
  { label: "Output", color: "var(--teal)", value: (each) => each.tokens_out },
];
const LATENCY = [
  { label: "p99", color: "var(--amber)", value: (each) => each.p99_ms },
  { label: "p95", color: "var(--violet)", value: (each) => each.p95_ms },
  { label: "p50", color: "var(--blue)", value: (each) => each.p50_ms },
];
const OUTCOMES = [
  { label: "With errors", color: "var(--red)", value: (each) => each.failed },
  { label: "Without", color: "var(--slate)", value: (each) => each.traces - each.failed },
];
const SHORTFALL = { label: "Partly unknown", color: "var(--amber)", shape: "shortfall" };

function nothing(what) {
  return h("p.nothing", `No ${what} in this period.`);
}

function activityFigures({ total }) {
  const errors = h(
    "a",
    { href: href("traces", { ...period(), status: "error" }) },
    plural(total.failed, "trace"),
  );
  const [p50, p95, p99] = [total.p50_ms, total.p95_ms, total.p99_ms].map(
    (each) => each != null && duration(each),
  );
  return [
    figure("Traces", count(total.traces), plural(total.spans, "span")),
    figure("With errors", total.traces ? percent(total.failed / total.traces) : "–", errors),
    figure("Latency, p50", p50 || "–", p95 && `p95 ${p95} · p99 ${p99}`),
  ];
}

function spenders(title, name, { rows, total }) {
  if (!rows.length) return nothing("model calls");
  const label = ({ keys: [value], cost_usd: amount }) => [
    h("div.name", keyLink(spendersHref({ ...period(), ...filterOf(name, value) }), value)),
    meter(amount / total.cost_usd),
  ];
  const columns = [
    { title, type: "wide", cell: label },
    { title: "Calls", type: "number", cell: (row) => count(row.calls) },
    { title: "Spend", type: "number", cell: (row) => [cost(row), h("div.caveats", caveats(row))] },
  ];
  return table(columns, rows);
}

function busiestTools({ rows: tools }) {
  if (!tools.length) return nothing("tool calls");
  const statsHref = (name) => href("stats", { ...period(), by: "tool_name", ...filterOf("tool_name", name) });
  const label = (tool) => [
    h("div.name", keyLink(statsHref(tool.keys[0]), tool.keys[0])),
    meter(tool.count / tools[0].count, "var(--teal)"),
  ];
  const columns = [
    { title: "Tool", type: "wide", cell: label },
    { title: "Calls", type: "number", cell: (tool) => count(tool.count) },
    {
      title: "Errors",
      type: "number",
      cell: (tool) => h(tool.errors ? "span.bad" : "span.muted", count(tool.errors)),
    },
    { title: "p50", type: "number", cell: (tool) => duration(tool.p50_ms) },
  ];
  return table(columns, tools);
}

function charts(spend, activity) {
  const ofCalls = (draw) => later(spend, (data) => (data.total.calls ? draw(data) : nothing("model calls")));
  const ofTraces = (draw) => later(activity, (data) => (data.total.traces ? draw(data) : nothing("traces")));
  const counts = { format: count, axisFormat: compact, whole: true };
  const note = (bucket) => caveats({ incomplete_calls: bucket.incomplete_calls });
  const tokens = (data) => stackedBars("Tokens", data, TOKENS, { ...counts, note, hrefOf: spendersHref });
  const latency = (data) => lines("Trace latency", data, LATENCY, { format: duration });
  const outcomes = (data) => stackedBars("Traces and errors", data, OUTCOMES, counts);
  return h(
    "div.grid.two",
    card("Spend", ofCalls(spendChart), legend([SHORTFALL])),
    card("Tokens", ofCalls(tokens), legend([...TOKENS, SHORTFALL])),
    card("Trace latency", ofTraces(latency), legend(LATENCY)),
    card("Traces and errors", ofTraces(outcomes), legend(OUTCOMES)),
  );
}

/** Each panel has a query of its own, and appears when that is done. */
function panels(scope) {
  const [spend, activity, tools] = ["spend", "activity", "tools"].map((name) => api(name, scope));
  const all = (by, view = "cost") => h("a", { href: href(view, { ...scope, by }) }, "See all");
  const top = (title, by) => later(api("top", { ...scope, by }), (bill) => spenders(title, by, bill));
  const spendFigures = ({ total }) => usageFigures(total, "Spend");
  return [
    h("dl.tiles", later(spend, spendFigures), later(activity, activityFigures)),
    charts(spend, activity),
    h(
      "div.grid.three",
      card("Top tenants", top("Tenant", "tenant_id"), all("tenant_id")),
      card("Top models", top("Model", "model"), all("provider,model")),
      card("Top tools", later(tools, busiestTools), all("tool_name", "stats")),
    ),
  ];
}

function emptyStore() {
  const [call, demo] = [h("code", "ct.configure()"), h("code", "python -m cortex_telemetry demo")];
  return message("The store is empty", "Call ", call, " in your application, or try ", demo);
}

export function overviewView(query) {
  const build = (store) => [
    droppedNotice(store.dropped),
    store.is_empty ? emptyStore() : panels(period(query)),
    h("p.notes", `${store.paths.join(", ")} · prices ${store.prices} · times in UTC`),
  ];
  return [heading("Overview", periodPicker(query)), later(api("store", period(query)), build)];
}
