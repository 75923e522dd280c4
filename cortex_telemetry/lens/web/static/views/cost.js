// The cost explorer: the bill, by any fields.

import { api, apiHref, changed, filterOf, filters } from "../address.js";
import { carryingLink, filterBar, groupedBy, groupPicker, periodPicker, queryLink } from "../controls.js";
import { h } from "../dom.js";
import { count, money, percent } from "../format.js";
import { heading, keyLink, later, message, table } from "../layout.js";
import { caveats, cost, meter, notices, tokenCount } from "../parts.js";
import { BILLED_FIELDS, spendersHref, spendSummary } from "../spending.js";

const PERIODS = ["day", "week", "month"];
const TIME_FIELDS = ["minute", "hour", ...PERIODS];
const DEFAULTS = { by: "tenant_id" };
// Each shows only in a bill that has some.
const TOKEN_PARTS = {
  tokens_cache_read: "Cache read",
  tokens_cache_write: "Cache write",
  tokens_reasoning: "Reasoning",
};

/** The address of one row's bill. The server gives a timed row's part of the period. */
function narrowedTo(row, by) {
  const own = by.map((name, index) => !TIME_FIELDS.includes(name) && filterOf(name, row.keys[index]));
  const isOpen = (name) => !by.includes(name) && !(`where.${name}` in filters());
  const next = ["model", "tenant_id", "feature"].find(isOpen) ?? "user_id";
  return changed(Object.assign({ by: next, sort: null }, row.period, ...own));
}

function columnsFor(by, { total, sort }) {
  const sortable = (name, title) => ({
    title: queryLink("a.quiet", { sort: name }, { id: `sort-${name}` }, title),
    sorted: name === sort && (by.includes(name) ? "ascending" : "descending"),
  });
  const key = (name, index) => ({
    ...sortable(name, name),
    type: "fluid",
    cell: (row) => keyLink(narrowedTo(row, by), row.keys[index]),
    footer: index === 0 && "Total",
  });
  const figures = (name, title, cell, type = "optional number") => ({
    ...sortable(name, title),
    type,
    cell,
    footer: cell(total),
  });
  const tokens = ([name, title]) => figures(name, title, (row) => tokenCount(row, row[name]));
  const saved = ({ cache_saved_usd: amount }) => h("span", { title: `$${amount}` }, money(amount));
  const share = (row) => {
    const part = row.cost_usd / total.cost_usd;
    return part > 0 && h("div.inline", meter(part), h("span.muted.number", percent(part)));
  };
  const parts = Object.entries(TOKEN_PARTS).filter(([name]) => total[name] > 0);
  return [
    ...by.map(key),
    { title: "Share of spend", type: "optional share", cell: share },
    figures("calls", "Calls", (row) => count(row.calls)),
    ...[["tokens_in", "Tokens in"], ["tokens_out", "Tokens out"], ...parts].map(tokens),
    Number(total.cache_saved_usd) !== 0 && figures("cache_saved_usd", "Cache saved", saved),
    figures("cost_usd", "Cost", (row) => h("div.beside", caveats(row), cost(row)), "number pinned"),
  ].filter(Boolean);
}

function bill(query, by, report) {
  const warnings = notices(report.warnings);
  if (!report.total.calls) {
    return [
      warnings,
      h("div.card", message("No model calls match", "Try a longer period, or fewer filters.")),
    ];
  }
  const left = report.groups - report.rows.length;
  return [
    // A shared ledger holds no traces, so its bars narrow the bill instead.
    report.has_traces
      ? spendSummary(query, carryingLink("a", spendersHref, {}, "See the traces"))
      : spendSummary(query, null, changed),
    warnings,
    by.length > 0 &&
      h(
        "div.card",
        table(columnsFor(by, report), report.rows),
        left > 0 && h("footer.muted", `${count(left)} more rows are in the total and in the downloads.`),
      ),
    h("p.notes", `Prices ${report.prices}, each call as of its own time. Dates are UTC.`),
  ];
}

export function costView(given) {
  const query = { ...DEFAULTS, ...given };
  const by = groupedBy(query);
  const download = (file, label, title) => {
    const addressOf = (chosen) => apiHref(file, { ...DEFAULTS, ...chosen });
    return carryingLink(
      "a.button",
      addressOf,
      { download: file, title, "aria-label": `Download ${label}` },
      label,
    );
  };
  return [
    heading("Cost", periodPicker(query)),
    h(
      "div.toolbar.filters",
      groupPicker(by, [...BILLED_FIELDS, ...PERIODS]),
      filterBar(query),
      h(
        "div.toolbar.last",
        download("cost.xlsx", "XLSX", "Download the bill for a spreadsheet, which keeps ids as text"),
        download("cost.csv", "CSV", "Download the bill for a program"),
        download("calls.csv", "Calls", "Download each call, with the provider's request id, as CSV"),
        download("calls.xlsx", "Call sheet", "Download each call as XLSX, which keeps ids as text"),
      ),
    ),
    later(api("cost", query), (report) => bill(query, by, report)),
  ];
}
