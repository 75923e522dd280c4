// Spend over time, for the overview, the cost explorer and a filtered list of traces.

import { api, filters, href, period } from "./address.js";
import { h } from "./dom.js";
import { money, roundMoney } from "./format.js";
import { later } from "./layout.js";
import { caveats, usageFigures } from "./parts.js";
import { stackedBars } from "./timecharts.js";

export const BILLED_FIELDS = ["tenant_id", "user_id", "feature", "provider", "model"];

const SERIES = [{ label: "Spend", color: "var(--blue)", value: (bucket) => Number(bucket.cost_usd) }];

/** The traces that made the calls of the query's period and filters, whenever those traces began. */
export function spendersHref(query) {
  return href("traces", { ...period(query), ...filters(query), by_calls: 1, order: "cost" });
}

export function spendChart(timeline, height, hrefOf = spendersHref) {
  const options = { format: money, axisFormat: roundMoney, note: caveats, height, hrefOf };
  return stackedBars("Spend", timeline, SERIES, options);
}

/** What the calls that match the query's period and filters cost, in all and over time. */
export function spendSummary(query, link, hrefOf) {
  const build = (timeline) => {
    if (!timeline.total.calls) return null;
    const figures = h("dl", usageFigures(timeline.total, "Spend"));
    return h("div.card.spending", h("div", figures, link), spendChart(timeline, 120, hrefOf));
  };
  return later(api("spend", { ...period(query), ...filters(query) }), build);
}
