// The reader's place in a view (scroll, pages loaded, zoom, folds), kept across Back and reload.
// Each history entry names a record in sessionStorage, since browsers limit how often history may change.

/** {recalled, remember(changes)} for the history entry that is current now. */
export function visitMemory() {
  if (!history.state) history.replaceState(`lens-${Math.random()}`, "");
  const key = history.state;
  const recalled = JSON.parse(sessionStorage.getItem(key) ?? "{}");
  const remember = (changes) => {
    sessionStorage.setItem(key, JSON.stringify({ ...JSON.parse(sessionStorage.getItem(key)), ...changes }));
  };
  return { recalled, remember };
}
