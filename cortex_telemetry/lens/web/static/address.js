// The address says what a view shows: #/path?query. The API takes the same query.

export function here() {
  const [, path, query] = location.hash.match(/^#?\/?([^?]*)\??(.*)$/);
  return { path, query: Object.fromEntries(new URLSearchParams(query)) };
}

function withQuery(path, query) {
  const text = String(new URLSearchParams(Object.entries(query).filter(([, value]) => value != null)));
  return text ? `${path}?${text}` : path;
}

export function href(path, query = {}) {
  return withQuery(`#/${path}`, query);
}

export function spanHref({ trace_id, span_id }) {
  return href(`traces/${trace_id}`, { span: span_id });
}

export function sessionHref(id) {
  return href(`sessions/${encodeURIComponent(id)}`);
}

/** The current view with some of its query changed. Null removes a parameter. */
export function changed(changes) {
  const { path, query } = here();
  return href(path, { ...query, ...changes });
}

export function refresh() {
  dispatchEvent(new HashChangeEvent("hashchange"));
}

export function go(address) {
  if (address === location.hash) refresh();
  else location.hash = address;
}

/** The time range, which follows the user from view to view. */
export function period({ since, until } = here().query) {
  return { since, until };
}

// A filter is a parameter: `where.tenant_id=acme`, `where.score.helpful<` with the value 0.5,
// or `without.tenant_id` for what lacks the field.
const FILTER = /^(where|without)\.(.*?)([!<>]=|[<>])?$/s;

export function filters(query = here().query) {
  return Object.fromEntries(Object.entries(query).filter(([name]) => FILTER.test(name)));
}

/** The change of query that adds a filter. A null value asks for what lacks the field. */
export function filterOf(field, value, operator = "=") {
  if (value == null) return { [`without.${field}`]: "" };
  return { [`where.${field}${operator === "=" ? "" : operator}`]: value };
}

export function filteredField(parameter) {
  return parameter.match(FILTER)[2];
}

export function filterText(parameter, value) {
  const [, kind, field, operator = "="] = parameter.match(FILTER);
  return kind === "without" ? `no ${field}` : `${field} ${operator} ${value}`;
}

export function apiHref(endpoint, query = {}) {
  return withQuery(`api/${endpoint}`, query);
}

export async function api(endpoint, query) {
  const reply = await fetch(apiHref(endpoint, query)).catch(() => {
    throw new Error("The server does not answer. Start it again with: python -m cortex_telemetry ui");
  });
  const body = await reply.json();
  if (!reply.ok) throw new Error(body.error);
  return body;
}
