// The columns that the lists of traces and of sessions share.

import { changed, filterOf } from "./address.js";
import { scoreBadge } from "./chat.js";
import { h } from "./dom.js";
import { badge, caveats, cost, tokenCount } from "./parts.js";

const ATTRIBUTION = { tenant_id: "Tenant", user_id: "User", feature: "Feature" };
const MOST_SCORES_SHOWN = 2;

function others(texts) {
  return texts.length > 0 && badge("plain", `+${texts.length}`, texts.join(", "));
}

/** A column for each field that one of the rows has. A value is a link that filters by it. */
export function attributionColumns(rows) {
  const cell = (name, [first, ...rest] = []) => {
    if (first == null) return null;
    const link = h("a.name.quiet", { href: changed(filterOf(name, first)), title: first }, first);
    return h("div.inline", link, others(rest));
  };
  return Object.entries(ATTRIBUTION)
    .filter(([name]) => rows.some((row) => row.attribution[name]))
    .map(([name, title]) => ({
      title,
      type: "optional who",
      cell: (row) => cell(name, row.attribution[name]),
    }));
}

export function scoreColumns(rows, title) {
  const cell = ({ scores }) => {
    const rest = scores.slice(MOST_SCORES_SHOWN).map(({ name, value }) => `${name} ${value}`);
    return h("div.inline", scores.slice(0, MOST_SCORES_SHOWN).map(scoreBadge), others(rest));
  };
  return rows.some((row) => row.scores.length) ? [{ title, type: "optional who", cell }] : [];
}

export const tokensColumn = {
  title: "Tokens",
  type: "optional number",
  cell: ({ usage }) => usage.calls > 0 && tokenCount(usage),
};

/** `key` names the usage in a row. */
export function costColumn(title, key) {
  return { title, type: "number pinned", cell: (row) => h("div.beside", caveats(row[key]), cost(row[key])) };
}
