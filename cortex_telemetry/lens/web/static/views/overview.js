// Spend, tokens, latency and errors over time, with the top tenants, models and tools.

import { api, href, period, WHERE } from "../address.js";
import { periodPicker } from "../controls.js";
import { h } from "../dom.js";
import { compact, count, duration, money, percent, plural, roundMoney } from "../format.js";
import { card, heading, later, message, table, valueOrNone } from "../layout.js";
import { caveats, cost, droppedNotice, figure, meter, usageFigures } from "../parts.js";
import { legend } from "../plot.js";
import { lines, stackedBars } from "../timecharts.js";

const SPEND = [{ label: "Spend", color: "var(--blue)", value: (each) => Number(each.cost_usd) }];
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

function nothing(what) {
  return h("p.nothing", `No ${what} in this period.`);
}

function activityFigures({ total }) {
  const errors = h("a", { href: href("traces", { ...period(), status: "error" }) }, plural(total.failed, "trace"));
  const [p50, p95, p99] = [total.p50_ms, total.p95_ms, total.p99_ms].map((each) => each != null && duration(each));
  return [
    figure("Traces", count(total.traces), plural(total.spans, "span")),
    figure("With errors", total.traces ? percent(total.failed / total.traces) : "–", errors),
    figure("Latency, p50", p50 || "–", p95 && `p95 ${p95} · p99 ${p99}`),
  ];
}

function spenders(title, name, { rows, total }) {
  if (!rows.length) return nothing("model calls");
  const link = (value) => value && h("a", { href: href("traces", { ...period(), [WHERE + name]: value }) }, value);
  const label = (row) => [h("div.name", valueOrNone(link(row.keys[0]))), meter(row.cost_usd / total.cost_usd)];
  const columns = [
    { title, type: "wide", cell: label },
    { title: "Calls", type: "number", cell: (row) => count(row.calls) },
    { title: "Spend", type: "number", cell: (row) => [cost(row), h("div.caveats", caveats(row))] },
  ];
  return table(columns, rows);
}

function busiestTools({ tools }) {
  if (!tools.length) return nothing("tool calls");
  const link = ({ name }) => name && h("a", { href: href("traces", { ...period(), [`${WHERE}tool_name`]: name }) }, name);
  const label = (tool) => [h("div.name", valueOrNone(link(tool))), meter(tool.calls / tools[0].calls, "var(--teal)")];
  const columns = [
    { title: "Tool", type: "wide", cell: label },
    { title: "Calls", type: "number", cell: (tool) => count(tool.calls) },
    { title: "Errors", type: "number", cell: (tool) => h(tool.errors ? "span.bad" : "span.muted", count(tool.errors)) },
    { title: "Mean", type: "number", cell: (tool) => duration(tool.mean_ms) },
  ];
  return table(columns, tools);
}

function charts(spend, activity) {
  const chart = (title, promise, draw, series, options) => {
    const build = (data) => {
      const isEmpty = !(data.total.calls ?? data.total.traces);
      return isEmpty ? nothing(promise === spend ? "model calls" : "traces") : draw(title, data, series, options);
    };
    return card(title, later(promise, build), series.length > 1 && legend(series));
  };
  const counts = { format: count, axisFormat: compact, whole: true };
  return h(
    "div.grid.two",
    chart("Spend", spend, stackedBars, SPEND, { format: money, axisFormat: roundMoney, note: caveats }),
    chart("Tokens", spend, stackedBars, TOKENS, counts),
    chart("Trace latency", activity, lines, LATENCY, { format: duration }),
    chart("Traces and errors", activity, stackedBars, OUTCOMES, counts),
  );
}

export async function overviewView(query) {
  const store = await api("store", period(query));
  if (store.is_empty) {
    const advice = ["Call ", h("code", "ct.configure()"), " in your application, or try "];
    const demo = h("code", "python -m cortex_telemetry demo");
    return [heading("Overview"), droppedNotice(store.dropped), message("The store is empty", advice, demo)];
  }
  const [spend, activity, tools] = ["spend", "activity", "tools"].map((name) => api(name, period(query)));
  const all = (by) => h("a", { href: href("cost", { ...period(), by }) }, "See all");
  const top = (title, by) => later(api("top", { ...period(query), by }), (bill) => spenders(title, by, bill));
  return [
    heading("Overview", periodPicker(query)),
    droppedNotice(store.dropped),
    h(
      "dl.tiles",
      later(spend, ({ total }) => usageFigures(total, "Spend")),
      later(activity, activityFigures),
    ),
    charts(spend, activity),
    h(
      "div.grid.three",
      card("Top tenants", top("Tenant", "tenant_id"), all("tenant_id")),
      card("Top models", top("Model", "model"), all("provider,model")),
      card("Top tools", later(tools, busiestTools)),
    ),
    h("p.notes", `${store.paths.join(", ")} · prices ${store.prices} · times in UTC`),
  ];
}
