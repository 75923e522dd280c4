// Spend over time, for the overview, the cost explorer and a filtered list of traces.

import { api, filters, period } from "./address.js";
import { h } from "./dom.js";
import { money, roundMoney } from "./format.js";
import { later } from "./layout.js";
import { caveats, usageFigures } from "./parts.js";
import { stackedBars } from "./timecharts.js";

export const BILLED_FIELDS = ["tenant_id", "user_id", "feature", "provider", "model"];

const SERIES = [{ label: "Spend", color: "var(--blue)", value: (bucket) => Number(bucket.cost_usd) }];

export function spendChart(timeline, height) {
  return stackedBars("Spend", timeline, SERIES, {
    format: money,
    axisFormat: roundMoney,
    note: caveats,
    height,
  });
}

/** What the calls that match the query's period and filters cost, in all and over time. */
export function spendSummary(query, link) {
  const build = (timeline) => {
    if (!timeline.total.calls) return null;
    const figures = h("dl", usageFigures(timeline.total, "Spend"));
    return h("div.card.spending", h("div", figures, link), spendChart(timeline, 120));
  };
  return later(api("spend", { ...period(query), ...filters(query) }), build);
}
