// The address is the whole state of a view: #/path?query. The API takes the same query.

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

/** Filters on attribution and attributes are written `where.tenant_id=acme`. */
export const WHERE = "where.";

export function filters(query = here().query) {
  return Object.fromEntries(Object.entries(query).filter(([name]) => name.startsWith(WHERE)));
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
