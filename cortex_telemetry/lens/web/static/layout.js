// The frames that views are built from: headings, cards, tables, and what stands in for missing content.

import { refresh } from "./address.js";
import { h, onKeys, refill } from "./dom.js";

export function heading(title, ...controls) {
  return h("header.heading", h("h1", title), controls);
}

export function card(title, content, aside) {
  return h("section.card", { "aria-label": title }, h("header", h("h2", title), aside), content);
}

export function message(title, ...advice) {
  return h("div.message", h("h2", title), h("p.muted", advice));
}

export function failure(error) {
  const retry = h("button", { type: "button", onclick: refresh }, "Try again");
  return h("div.message", { role: "alert" }, h("p.notice.error", error.message), retry);
}

/** A place that shows `build(await promise)`, so that a slow query holds up nothing else. */
export function later(promise, build) {
  const place = h("div.later", { "aria-busy": "true" });
  const show = (content) => {
    refill(place, content).ariaBusy = "false";
    // A sort link that had the focus comes back with the table that it is part of.
    place.dispatchEvent(new Event("loaded", { bubbles: true }));
  };
  promise.then(build).catch(failure).then(show);
  return place;
}

/**
 * A column is {title, cell(row), type, sorted, footer}. The type is a class, such as "number".
 * The whole of a row acts as its first link, and the arrow keys go from row to row.
 */
export function table(columns, rows) {
  const step = (sibling) => (event) => event.target.closest("tr")[sibling]?.querySelector("a")?.focus();
  const onkeydown = onKeys({
    ArrowDown: step("nextElementSibling"),
    ArrowUp: step("previousElementSibling"),
  });
  const onclick = ({ target }) => {
    if (!target.closest("a") && getSelection().isCollapsed) target.closest("tr")?.querySelector("a")?.click();
  };
  const head = ({ title, type, sorted }) =>
    h("th", { class: type, scope: "col", "aria-sort": sorted }, title);
  const cells = (row) => columns.map(({ cell, type }) => h("td", { class: type }, cell(row)));
  const foot = ({ footer, type }) => h("td", { class: type }, footer);
  return h(
    "div.table",
    h(
      "table",
      h("thead", h("tr", columns.map(head))),
      h(
        "tbody",
        { onkeydown, onclick },
        rows.map((row) => h("tr", cells(row))),
      ),
      columns.some(({ footer }) => footer) && h("tfoot", h("tr", columns.map(foot))),
    ),
  );
}

/** A link that bears the value of a group, which may be absent or empty. */
export function keyLink(href, value) {
  if (value) return h("a.name", { href, title: value }, value);
  return h("a.name.muted", { href }, value == null ? "(none)" : "(empty)");
}
