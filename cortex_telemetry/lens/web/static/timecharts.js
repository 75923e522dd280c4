// Charts of figures over time. `timeline` is {step_ms, buckets}, and each bucket has its start_ms,
// and the since and until of its part of the period.
// A series is {label, color, value(bucket)}.

import { filters, go, href, period } from "./address.js";
import { h } from "./dom.js";
import { duration, ticks, timestamp, timeUnit } from "./format.js";
import { plot, polyline, reading, svg } from "./plot.js";

const HOUR = 3_600_000;
const DAY = 24 * HOUR;
const WIDEST_BAR = 36;
const monthAndDay = new Intl.DateTimeFormat("en-US", { month: "short", day: "numeric", timeZone: "UTC" })
  .format;

function timeAxis({ step_ms: step, buckets }) {
  const range = [buckets[0].start_ms, buckets.at(-1).start_ms + step];
  const length = range[1] - range[0];
  const spacings = [step, 5 * 60_000, 15 * 60_000, HOUR, 3 * HOUR, DAY];
  const spacing = spacings.find((each) => each >= step && length / each <= 16) ?? Math.max(step, DAY);
  const starts = buckets.map((bucket) => bucket.start_ms);
  const format = (time) => {
    if (length > 300 * DAY) return timestamp(time).slice(0, 7);
    return time % DAY ? timestamp(time).slice(11, 16) : monthAndDay(time);
  };
  return { range, format, ticks: starts.filter((start) => spacing === step || start % spacing === 0) };
}

function startedHref(query) {
  return href("traces", query);
}

/**
 * Options: `format` for the tooltip, `axisFormat`, `whole` for counts, `height`, `hrefOf(query)` for a
 * click, and `note(bucket)`, which lists the reasons why a bucket falls short.
 */
function timePlot(label, timeline, series, options, { highest, draw }) {
  const { format, axisFormat = format, whole, note, height, hrefOf = startedHref } = options;
  const stop = (bucket) => {
    const shown = series.filter((each) => each.value(bucket) != null);
    return {
      x: bucket.start_ms + timeline.step_ms / 2,
      describe: () => [
        h("div.muted", `From ${bucket.since} UTC`),
        shown.map((each) => reading(each, format(each.value(bucket)))),
        h("div.notes", note?.(bucket)),
      ],
      open: () => go(hrefOf({ ...filters(), ...period(bucket) })),
    };
  };
  const unit = format === duration && highest ? timeUnit(highest)[1] : 1;
  const marks = ticks(0, highest / unit || 1, height ? 3 : 4)
    .filter((value) => !whole || Number.isInteger(value))
    .map((value) => value * unit);
  const up = { ticks: marks, format: axisFormat, range: [0, Math.max(highest, marks.at(-1))] };
  return plot({ label, height, across: timeAxis(timeline), up, draw, stops: timeline.buckets.map(stop) });
}

export function stackedBars(label, timeline, series, options) {
  const height = (bucket, layers) => layers.reduce((sum, each) => sum + each.value(bucket), 0);
  const draw = (x, y) => {
    const slot = x(timeline.step_ms) - x(0);
    const width = Math.min(slot * 0.76, WIDEST_BAR);
    const bar = (bucket, { color, value }, index) => {
      const top = y(height(bucket, series.slice(0, index + 1)));
      const box = {
        x: x(bucket.start_ms) + (slot - width) / 2,
        y: top,
        width,
        height: y(0) - y(value(bucket)),
      };
      return svg("rect", { ...box, rx: 1, style: { fill: color } });
    };
    const shortfall = (bucket) => {
      const [left, top] = [x(bucket.start_ms) + slot / 2, y(height(bucket, series)) - 3];
      return svg("path", { class: "shortfall", d: `M${left - 3.5} ${top}h7l-3.5 -6z` });
    };
    return timeline.buckets.map((bucket) => [
      series.map((each, index) => bar(bucket, each, index)),
      options.note?.(bucket).length > 0 && shortfall(bucket),
    ]);
  };
  const highest = Math.max(...timeline.buckets.map((bucket) => height(bucket, series)));
  return timePlot(label, timeline, series, options, { highest, draw });
}

/** A line breaks where a bucket has no value. */
export function lines(label, timeline, series, options) {
  const draw = (x, y) =>
    series.map(({ color, value }) => {
      const runs = [[]];
      for (const bucket of timeline.buckets) {
        if (value(bucket) == null) runs.push([]);
        else runs.at(-1).push([x(bucket.start_ms + timeline.step_ms / 2), y(value(bucket))]);
      }
      const dot = ([cx, cy]) => svg("circle", { cx, cy, r: 2.5, style: { fill: color } });
      return runs.map((run) => (run.length > 1 ? polyline(run, color) : run.map(dot)));
    });
  const highest = Math.max(
    ...timeline.buckets.flatMap((bucket) => series.map((each) => each.value(bucket) ?? 0)),
  );
  return timePlot(label, timeline, series, options, { highest, draw });
}
