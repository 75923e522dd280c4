// A table that grows by a page at a time, and has the same rows again after Back or a reload.

import { api } from "./address.js";
import { h, refill } from "./dom.js";
import { failure, later, table } from "./layout.js";
import { visitMemory } from "./memory.js";
import { droppedNotice } from "./parts.js";

/** The endpoint gives {rows, next, dropped}. `columnsFor(rows)` sees every row that is loaded. */
export function pagedTable(endpoint, query, columnsFor, whenEmpty) {
  const { recalled, remember } = visitMemory();
  const list = h("div.card");
  const rows = [];
  let page = null;

  async function load() {
    page = await api(endpoint, { ...query, after: page?.next });
    rows.push(...page.rows);
  }

  async function showMore({ target }) {
    const [footer, firstNew] = [target.parentNode, rows.length];
    refill(footer, h("span.muted", "Loading…"));
    try {
      await load();
    } catch (error) {
      return refill(footer, failure(error));
    }
    remember({ rows: rows.length });
    draw().querySelector("tbody").rows[firstNew]?.querySelector("a").focus();
  }

  function draw() {
    const more = page.next && h("button", { type: "button", onclick: showMore }, "Show more");
    return refill(list, rows.length ? [table(columnsFor(rows), rows), h("footer", more)] : whenEmpty);
  }

  async function loadAsBefore() {
    do await load();
    while (page.next && rows.length < recalled.rows);
  }

  return later(loadAsBefore(), () => [droppedNotice(page.dropped), draw()]);
}
