// Controls that change the address.

import { changed, filters, go, refresh, WHERE } from "./address.js";
import { h } from "./dom.js";

const PRESETS = ["1h", "24h", "7d", "30d"];

/** A form whose fields are parameters of the address. An empty field removes its parameter. */
export function queryForm(...fields) {
  const onsubmit = (event) => {
    event.preventDefault();
    const entries = [...new FormData(event.target)].map(([name, value]) => [name, value.trim() || null]);
    go(changed(Object.fromEntries(entries)));
  };
  return h("form.toolbar", { onsubmit }, fields, h("input", { type: "submit", hidden: true }));
}

export function field(query, name, label, properties) {
  const labels = { placeholder: label, "aria-label": label, autocomplete: "off", spellcheck: "false" };
  return h("input", { id: name, name, value: query[name], ...labels, ...properties });
}

/** A field that adds to the query: `toChanges(text)` says how. */
export function entry(name, label, properties, toChanges) {
  const input = field({}, name, label, { required: true, ...properties });
  const onsubmit = (event) => {
    event.preventDefault();
    go(changed(toChanges(input.value.trim())));
  };
  return h("form", { onsubmit }, input);
}

/** `options` maps a value to its label. */
export function choice(query, name, label, options) {
  const option = ([value, text]) => h("option", { value, selected: value === query[name] }, text);
  const onchange = ({ target }) => target.form.requestSubmit();
  return h("select", { id: name, name, "aria-label": label, onchange }, Object.entries(options).map(option));
}

/** A row of links, each {label, href, current}. */
export function segments(label, links) {
  const link = (each) => {
    const state = { id: `${label}-${each.label}`, "aria-current": each.current && "true" };
    return h("a", { href: each.href, ...state }, each.label);
  };
  return h("div.segments", { role: "group", "aria-label": label }, links.map(link));
}

export function periodPicker(query) {
  const preset = (since) => ({
    label: since ?? "All",
    href: changed({ since, until: null }),
    current: !query.until && (query.since ?? null) === since,
  });
  const hint = {
    title: "A date, a time or an age, such as 2026-03-01, 2026-03-01 14:30 or 90m. Times are UTC.",
  };
  return h(
    "div.toolbar.period",
    queryForm(field(query, "since", "Since", hint), field(query, "until", "Until", hint)),
    segments("Period", [...PRESETS, null].map(preset)),
    h("button", { id: "refresh", type: "button", onclick: refresh }, "Refresh"),
  );
}

/** The filters in force, each a link that removes it, and a field that adds one. */
export function filterBar(query) {
  const chip = ([name, value]) => {
    const text = `${name.slice(WHERE.length)} = ${value}`;
    return h("a.chip", { href: changed({ [name]: null }), "aria-label": `Remove the filter ${text}` }, text);
  };
  const properties = {
    placeholder: "Filter: tenant_id=acme",
    pattern: "[^=]+=.+",
    title: "A field or an attribute, then = and its value, such as tenant_id=acme",
  };
  const toChanges = (text) => {
    const [, name, value] = text.match(/^([^=]*)=(.*)$/);
    return { [WHERE + name.trim()]: value.trim() };
  };
  return [entry("filter", "Add a filter", properties, toChanges), Object.entries(filters(query)).map(chip)];
}
