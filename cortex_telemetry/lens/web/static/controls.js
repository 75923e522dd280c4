// Controls that change the address. Using any one of them also applies the text typed in the others.

import { changed, filterOf, filters, filterText, go, here, period } from "./address.js";
import { h } from "./dom.js";

const PRESETS = ["1h", "24h", "7d", "30d"];
// By input element, the function that turns its text into changes of the query.
const readers = new WeakMap();

/** The changes that have been typed and not yet applied. Null, with a hint shown, if one is invalid. */
function typedChanges() {
  const edited = [...document.querySelectorAll("main input")].filter(
    (input) => readers.has(input) && input.value !== input.defaultValue,
  );
  if (!edited.every((input) => input.reportValidity())) return null;
  return Object.assign({}, ...edited.map((input) => readers.get(input)(input.value.trim())));
}

function apply(changes) {
  const typed = typedChanges();
  if (typed) go(changed({ ...typed, ...changes }));
  return typed;
}

/** A link that changes the query of the current view. */
export function queryLink(selector, changes, properties, ...content) {
  const onclick = (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    apply(changes);
  };
  return h(selector, { href: changed(changes), onclick, ...properties }, content);
}

/** A link that takes the query elsewhere: `addressOf(query)` is another view, or a download. */
export function carryingLink(selector, addressOf, properties, ...content) {
  const onclick = (event) => {
    const typed = typedChanges();
    if (!typed) return event.preventDefault();
    event.currentTarget.href = addressOf({ ...here().query, ...typed });
    if (properties.download && Object.keys(typed).length) setTimeout(apply);
  };
  return h(selector, { href: addressOf(here().query), onclick, ...properties }, content);
}

/** A text field. `toChanges(text)` says what it does to the query. */
export function entry(name, label, properties, toChanges) {
  const labels = { placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: "false" };
  const onkeydown = ({ key, isComposing }) => key === "Enter" && !isComposing && apply();
  const input = h("input", { id: name, onkeydown, ...labels, ...properties });
  readers.set(input, toChanges);
  return input;
}

/** A text field for one parameter of the address. An empty field removes the parameter. */
export function field(query, name, label, properties) {
  return entry(name, label, { value: query[name], ...properties }, (text) => ({ [name]: text || null }));
}

/** An emptied search ends at once, since the field's own clear button sends no Enter. */
export function searchField(query, label) {
  const oninput = ({ target }) => !target.value && query.search && apply();
  return field(query, "search", label, { type: "search", oninput });
}

/** `options` maps a value to its label. */
export function choice(query, name, label, options) {
  const option = ([value, text]) => h("option", { value, selected: value === query[name] }, text);
  const onchange = ({ target }) => apply({ [name]: target.value || null });
  return h("select", { id: name, "aria-label": label, onchange }, Object.entries(options).map(option));
}

/** A row of links, each {label, changes, current}. */
function segments(group, links) {
  const link = ({ label, changes, current }) =>
    queryLink("a", changes, { id: `${group}-${label}`, "aria-current": current && "true" }, label);
  return h("div.segments", { role: "group", "aria-label": group }, links.map(link));
}

export function periodPicker(query) {
  const preset = (since) => ({
    label: since ?? "All",
    changes: period({ since }),
    current: !query.until && (query.since ?? null) === since,
  });
  const hint = {
    title: "A date, a time or an age, such as 2026-03-01, 2026-03-01 14:30 or 90m. Times are UTC.",
  };
  return h(
    "div.toolbar.period",
    field(query, "since", "Since", hint),
    field(query, "until", "Until", hint),
    segments("Period", [...PRESETS, null].map(preset)),
    h("button", { id: "refresh", type: "button", onclick: () => apply() }, "Refresh"),
  );
}

export function groupedBy(query) {
  return [...new Set(query.by.split(",").map((name) => name.trim()))].filter(Boolean);
}

/** Switches for the `usual` fields to group by, and a field for any other. */
export function groupPicker(by, usual) {
  const toggled = (name) => (by.includes(name) ? by.filter((each) => each !== name) : [...by, name]);
  const link = (name) => ({
    label: name,
    current: by.includes(name),
    changes: { by: toggled(name).join(","), sort: null },
  });
  const hint = { title: "Any field or attribute, such as plan, service.version or score.helpful" };
  return [
    h("span.muted", "Group by"),
    segments("Group", [...new Set([...usual, ...by])].map(link)),
    entry("attribute", "Another field", hint, (name) => ({ by: [...by, name].join(",") })),
  ];
}

/** A condition in force, as a link that removes its parameter. */
export function chip(parameter, text) {
  return queryLink("a.chip", { [parameter]: null }, { "aria-label": `Remove the filter ${text}` }, text);
}

/** The filters in force, and a field that adds one. */
export function filterBar(query) {
  const properties = {
    placeholder: "Filter: tenant_id=acme",
    pattern: "[^=<>]+[=<>].+",
    title: "A field, then =, !=, < or >, then a value, such as tenant_id=acme or score.helpful<0.5",
  };
  const toChanges = (text) => {
    const [, name, operator, value] = text.match(/^(.*?)\s*([!<>]=|<>|[=<>])\s*(.*)$/);
    return filterOf(name, value, operator.replace("<>", "!="));
  };
  const chips = Object.entries(filters(query)).map(([name, value]) => chip(name, filterText(name, value)));
  return [entry("filter", "Add a filter", properties, toChanges), chips];
}
