// Build elements. Text only ever becomes a text node, so nothing from the store can become markup.

// Terminal escapes would be invisible, and direction overrides would reorder the text around them.
const UNPRINTABLE = /[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028\u2029\u202a-\u202e\u2066-\u2069]/g;

export function printable(text) {
  return String(text).replace(UNPRINTABLE, (character) => {
    const code = character.charCodeAt(0).toString(16);
    return code.length > 2 ? `\\u${code}` : `\\x${code.padStart(2, "0")}`;
  });
}

/** h("a.link.quiet", {href, onclick, style: {"--depth": 2}}, "text", [more, children]) */
export function h(selector, ...content) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  if (classes.length) element.className = classes.join(" ");
  return fill(element, ...content);
}

/** Set properties, if a plain object comes first, and append the rest. Null and false are left out. */
export function fill(element, ...content) {
  const properties = content[0]?.constructor === Object ? content.shift() : {};
  for (const [name, value] of Object.entries(properties)) {
    if (value == null || value === false) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name !== "style") element.setAttribute(name, value === true ? "" : value);
    // The content security policy forbids style attributes, but not the style object.
    else for (const [key, each] of Object.entries(value)) element.style.setProperty(key, each);
  }
  for (const child of content.flat(Infinity)) {
    if (child == null || child === false) continue;
    element.append(child instanceof Node ? child : printable(child));
  }
  return element;
}

export function refill(element, ...children) {
  element.replaceChildren();
  return fill(element, ...children);
}

/** Run the action that `keys` gives for a key press, unless a browser shortcut is meant. */
export function onKeys(keys) {
  return (event) => {
    const action = keys[event.key];
    if (!action || event.ctrlKey || event.metaKey || event.altKey) return;
    event.preventDefault();
    action(event);
  };
}

export function clamp(value, least, most) {
  return Math.max(least, Math.min(most, value));
}
