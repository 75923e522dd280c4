// How many, how slow and how often failing, by any fields, beside the period before.

import { api, filterOf, filters, href, period } from "../address.js";
import { field, filterBar, groupedBy, groupPicker, periodPicker } from "../controls.js";
import { h } from "../dom.js";
import { count, duration, percent } from "../format.js";
import { heading, keyLink, later, message, table } from "../layout.js";
import { notices } from "../parts.js";

const USUAL_FIELDS = ["model", "tool_name", "name", "feature", "service.version", "host.name"];
const TIMES = {
  p50_ms: "p50",
  p95_ms: "p95",
  p99_ms: "p99",
  first_token_p50_ms: "First token p50",
  first_token_p95_ms: "First token p95",
};
// A figure that moved by a smaller share than this is not coloured.
const NOTABLE_CHANGE = 0.1;

/** A figure, over the same figure for the period before. `isCost` marks one for which less is better. */
function compared(row, valueOf, format, isCost) {
  const [now, before] = [valueOf(row), row.previous && valueOf(row.previous)];
  if (now == null) return h("span.muted", "–");
  if (before == null) return format(now);
  const isNotable = isCost && Math.abs(now - before) > before * NOTABLE_CHANGE;
  const tone = !isNotable ? "muted" : now > before ? "bad" : "better";
  return [
    format(now),
    h(`div.before.${tone}`, isNotable && (now > before ? "↑ " : "↓ "), `was ${format(before)}`),
  ];
}

function columnsFor(query, by, rows) {
  const tracesHref = (row) => {
    const own = Object.assign({}, ...by.map((name, index) => filterOf(name, row.keys[index])));
    return href("traces", {
      ...period(query),
      ...filters(query),
      ...own,
      name: query.name,
      order: "slowest",
    });
  };
  const key = (title, index) => ({
    title,
    type: index === by.length - 1 ? "key wide" : "key",
    cell: (row) => keyLink(tracesHref(row), row.keys[index]),
  });
  const column = (title, ...how) => ({ title, type: "number", cell: (row) => compared(row, ...how) });
  const times = Object.entries(TIMES).filter(([name]) => rows.some((row) => row[name] != null));
  return [
    ...by.map(key),
    column("Count", (each) => each.count, count),
    column("Errors", (each) => each.errors, count),
    column("Error rate", (each) => each.errors / each.count, percent, true),
    ...times.map(([name, title]) => column(title, (each) => each[name], duration, true)),
  ];
}

function results(query, by, { rows, groups, notes, description }) {
  const left = groups - rows.length;
  return [
    notices(notes),
    h(
      "div.card",
      rows.length
        ? table(columnsFor(query, by, rows), rows)
        : message("No span matches", "Try a longer period, fewer filters or another field."),
      left > 0 && h("footer.muted", `${count(left)} rarer rows are left out. Add a filter to see them.`),
    ),
    h("p.notes", description),
  ];
}

export function statsView(given) {
  const query = { by: "model", ...given };
  const by = groupedBy(query);
  return [
    heading("Stats", periodPicker(query)),
    h(
      "div.toolbar.filters",
      groupPicker(by, USUAL_FIELDS),
      field(query, "name", "Span name", { title: "Count only the spans of this name, such as agent_turn" }),
      filterBar(query),
    ),
    later(api("stats", query), (report) => results(query, by, report)),
  ];
}
