// The cost explorer: the bill, by any fields.

import { api, apiHref, changed, filters, href, period, WHERE } from "../address.js";
import { entry, filterBar, periodPicker, segments } from "../controls.js";
import { h } from "../dom.js";
import { count, percent } from "../format.js";
import { heading, later, message, table, valueOrNone } from "../layout.js";
import { caveats, cost, droppedNotice, meter } from "../parts.js";
import { BILLED_FIELDS, spendSummary } from "../spending.js";

const PERIODS = ["day", "month"];
const CLOCK_TIMES = ["hour", "minute"];

function groupings(by) {
  const toggled = (name) => (by.includes(name) ? by.filter((each) => each !== name) : [...by, name]);
  const link = (name) => ({
    label: name,
    current: by.includes(name),
    href: changed({ by: toggled(name).join(","), sort: null }),
  });
  return segments("Group", [...new Set([...BILLED_FIELDS, ...PERIODS, ...by])].map(link));
}

function columnsFor(query, by, { total, sort }) {
  const sortable = (name, title) => ({
    title: h("a.quiet", { id: `sort-${name}`, href: changed({ sort: name }) }, title),
    sorted: name === sort && (by.includes(name) ? "ascending" : "descending"),
  });
  const narrowed = (name, value) => {
    const rest = by.filter((each) => each !== name);
    const next = rest.length ? rest : [name === "model" ? "tenant_id" : "model"];
    const filter = PERIODS.includes(name) ? { since: value, until: value } : { [WHERE + name]: value };
    return changed({ ...filter, by: next.join(","), sort: null });
  };
  const keyCell = (name, value) =>
    value && !CLOCK_TIMES.includes(name)
      ? h("a.name", { href: narrowed(name, value) }, value)
      : valueOrNone(value);
  const key = (name, index) => ({
    ...sortable(name, name),
    type: "key",
    cell: ({ keys }) => keyCell(name, keys[index]),
    footer: index === 0 && "Total",
  });
  const figures = (name, title, type, cell) => ({
    ...sortable(name, title),
    type,
    cell,
    footer: cell(total),
  });
  const counts = (name, title) => figures(name, title, "optional number", (row) => count(row[name]));
  const share = (row) => {
    const part = row.cost_usd / total.cost_usd;
    return part > 0 && h("div.inline", meter(part), h("span.muted.number", percent(part)));
  };
  return [
    ...by.map(key),
    { title: "Share of spend", type: "optional wide", cell: share },
    counts("calls", "Calls"),
    counts("tokens_in", "Tokens in"),
    counts("tokens_out", "Tokens out"),
    figures("cost_usd", "Cost", "number", (row) => h("div.beside", caveats(row), cost(row))),
  ];
}

function bill(query, by, report) {
  if (!report.total.calls) {
    const none = message("No model calls match", "Try a longer period, or fewer filters.");
    return [droppedNotice(report.dropped), h("div.card", none)];
  }
  const left = report.groups - report.rows.length;
  return [
    droppedNotice(report.dropped),
    spendSummary(
      query,
      h("a", { href: href("traces", { ...period(query), ...filters(query) }) }, "See the traces"),
    ),
    by.length > 0 &&
      h(
        "div.card",
        table(columnsFor(query, by, report), report.rows),
        left > 0 && h("footer.muted", `${count(left)} more rows are in the total and in the CSV.`),
      ),
    h("p.notes", `Prices ${report.prices}, each call as of its own time. Days and months are UTC.`),
  ];
}

export function costView(given) {
  const query = { by: "tenant_id", ...given };
  const by = [...new Set(query.by.split(",").map((name) => name.trim()))].filter(Boolean);
  return [
    heading("Cost", periodPicker(query)),
    h(
      "div.toolbar.filters",
      h("span.muted", "Group by"),
      groupings(by),
      entry(
        "attribute",
        "Another field",
        { title: "Any field or attribute, such as plan or hour" },
        (name) => ({
          by: [...new Set([...by, name])].join(","),
        }),
      ),
      filterBar(query),
      h("a.button.last", { href: apiHref("cost.csv", query), download: "cost.csv" }, "Download CSV"),
    ),
    later(api("cost", query), (report) => bill(query, by, report)),
  ];
}
