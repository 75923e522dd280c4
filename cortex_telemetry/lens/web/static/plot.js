// What every chart has: a size that follows the page, axes, a legend, and a tooltip.

import { clamp, fill, h, onKeys, refill } from "./dom.js";

const MARGIN = { top: 10, right: 16, bottom: 24, left: 54 };
const AXIS_TITLE = 18;

export function svg(tag, ...content) {
  return fill(document.createElementNS("http://www.w3.org/2000/svg", tag), ...content);
}

export function polyline(points, color) {
  return svg("polyline", { class: "line", points: points.join(" "), style: { "--color": color } });
}

function swatch({ label, color, shape }) {
  return h(shape ? `span.swatch.${shape}` : "span.swatch", { style: { "--color": color } }, label);
}

export function legend(series) {
  return h("div.notes", series.map(swatch));
}

/** A line of a tooltip. */
export function reading(series, value) {
  return h("div.reading", series.color ? swatch(series) : h("span", series.label), h("strong", value));
}

/** An axis is {ticks, format, title}, and runs over `range`, or else from its first tick to its last. */
function scale(axis, from, to) {
  const [least, most] = axis.range ?? [axis.ticks[0], axis.ticks.at(-1)];
  return (value) => from + ((value - least) / (most - least)) * (to - from);
}

function axes({ across, up }, { x, y, left, right, top, bottom }) {
  const stride = Math.ceil((across.ticks.length * 64) / (right - left));
  const text = (anchor, place, words) => svg("text", { "text-anchor": anchor, ...place }, words);
  const middle = (top + bottom) / 2;
  return [
    up.ticks.map((value) => [
      svg("line", { class: "rule", x1: left, x2: right, y1: y(value), y2: y(value) }),
      text("end", { x: left - 8, y: y(value) + 4 }, up.format(value)),
    ]),
    across.ticks
      .filter((_, index) => index % stride === 0)
      .map((value) => text("middle", { x: x(value), y: bottom + 17 }, across.format(value))),
    across.title && text("middle", { x: (left + right) / 2, y: bottom + 36 }, across.title),
    up.title && text("middle", { transform: `translate(12 ${middle}) rotate(-90)` }, up.title),
  ];
}

/**
 * `draw(x, y)` gives the shapes. `stops` are what the pointer and the arrow keys can rest on:
 * {x, y, describe(), open()}, in the units of the axes. A stop with no y covers the whole height.
 */
export function plot({ label, across, up, draw, stops, height = 170 }) {
  const canvas = svg("svg", { height, "aria-hidden": "true" });
  const cursor = svg("g", { class: "cursor" });
  const tooltip = h("div.tooltip", { role: "status" });
  let frame = null;
  let current = -1;

  function redraw(width) {
    const [left, right] = [MARGIN.left + (up.title ? AXIS_TITLE : 0), width - MARGIN.right];
    const [top, bottom] = [MARGIN.top, height - MARGIN.bottom - (across.title ? AXIS_TITLE : 0)];
    if (right <= left) return;
    frame = { x: scale(across, left, right), y: scale(up, bottom, top), left, right, top, bottom };
    refill(canvas, axes({ across, up }, frame), draw(frame.x, frame.y), cursor);
  }

  function restOn(index) {
    current = clamp(index, 0, stops.length - 1);
    const stop = stops[current];
    const x = frame.x(stop.x);
    const upright = () => svg("line", { x1: x, x2: x, y1: frame.top, y2: frame.bottom });
    refill(cursor, stop.y == null ? upright() : svg("circle", { cx: x, cy: frame.y(stop.y), r: 9 }));
    refill(tooltip, stop.describe());
    const beside = x > frame.right / 2 ? x - 14 - tooltip.offsetWidth : x + 14;
    tooltip.style.left = `${Math.max(0, beside)}px`;
  }

  function restOnNearest(event) {
    const box = canvas.getBoundingClientRect();
    const [x, y] = [event.clientX - box.left, event.clientY - box.top];
    const distances = stops.map((stop) =>
      Math.hypot(frame.x(stop.x) - x, stop.y == null ? 0 : frame.y(stop.y) - y),
    );
    restOn(distances.reduce((best, each, index) => (each < distances[best] ? index : best), 0));
  }

  function leave() {
    current = -1;
    refill(cursor);
    refill(tooltip);
  }

  const open = () => stops[current]?.open?.();
  const keys = { ArrowLeft: () => restOn(current - 1), ArrowRight: () => restOn(current + 1), Enter: open };
  const listeners = { onpointermove: restOnNearest, onpointerleave: leave, onblur: leave, onclick: open };
  const properties = { role: "group", tabindex: 0, "aria-label": label, onkeydown: onKeys(keys) };
  const element = h("div.plot", { ...properties, ...listeners }, canvas, tooltip);
  new ResizeObserver(() => redraw(element.clientWidth)).observe(element);
  return element;
}
