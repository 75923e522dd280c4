// Charts of an optimizer run. Scores are lists in the order of the run's objectives, and `at` is a place there.

import { go, spanHref } from "./address.js";
import { h } from "./dom.js";
import { count, score, ticks } from "./format.js";
import { plot, polyline, reading, svg } from "./plot.js";

const MOST_NAMES_DRAWN = 8;
const LONGEST_NAME_DRAWN = 20;
const BEST = { label: "Best so far", color: "var(--blue)", radius: 3.5 };

export const KINDS = {
  selected: { label: "Selected", color: "var(--amber)", radius: 6.5 },
  front: { label: "Pareto front", color: "var(--blue)", radius: 5 },
  dominated: { label: "Dominated", color: "color-mix(in srgb, var(--slate) 65%, transparent)", radius: 4 },
};

function kindOf(candidate) {
  if (candidate.selected) return KINDS.selected;
  return candidate.on_front ? KINDS.front : KINDS.dominated;
}

function direction(objective) {
  return `${objective.name} (${objective.minimize ? "lower" : "higher"} is better)`;
}

function scoreAxis(values, title) {
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  const margin = (most - least || Math.abs(most) || 1) * 0.04;
  const from = least >= 0 ? Math.max(0, least - margin) : least - margin;
  return { ticks: ticks(from, most + margin, 5), format: score, title };
}

function dot([cx, cy], { color, radius }) {
  return svg("circle", { class: "dot", cx, cy, r: radius, style: { fill: color } });
}

export function convergence(run, at, height) {
  const objective = run.objectives[at];
  const rounds = run.rounds.filter((round) => round.best[at] != null);
  if (!rounds.length) return null;
  const numbers = rounds.map(({ round }) => round);
  const tried = [...run.candidates, ...run.superseded].filter(
    (each) => each.round != null && each.scores[at] != null,
  );
  const describe = (round) => [
    h("div.muted", `Round ${round.round}`),
    reading(BEST, score(round.best[at])),
    round.front_size != null && reading({ label: "Pareto front" }, count(round.front_size)),
  ];
  const draw = (x, y) => {
    const curve = rounds.map((round) => [x(round.round), y(round.best[at])]);
    return [
      tried.map((each) => dot([x(each.round), y(each.scores[at])], { ...KINDS.dominated, radius: 3 })),
      polyline(curve, BEST.color),
      curve.map((point) => dot(point, BEST)),
    ];
  };
  const chart = plot({
    label: `Convergence of ${objective.name}`,
    height,
    across: {
      ticks: numbers,
      format: count,
      range: [numbers[0] - 0.5, numbers.at(-1) + 0.5],
      title: "round",
    },
    up: scoreAxis([...rounds.map((round) => round.best[at]), ...tried.map((each) => each.scores[at])]),
    stops: rounds.map((round) => ({ x: round.round, describe: () => describe(round) })),
    draw,
  });
  return [h("h3.muted", direction(objective)), chart];
}

export function paretoPlot(run, xAt, yAt) {
  const candidates = run.candidates
    .filter(({ scores }) => scores[xAt] != null && scores[yAt] != null)
    .sort((a, b) => a.scores[xAt] - b.scores[xAt]);
  if (!candidates.length) return h("p.nothing", "No candidate has both scores.");
  const front = candidates.filter((each) => each.on_front);
  const named = front.length <= MOST_NAMES_DRAWN ? front : candidates.filter((each) => each.selected);

  const axis = (at) => {
    const values = candidates.map(({ scores }) => scores[at]);
    return scoreAxis(values, direction(run.objectives[at]));
  };
  const stop = ({ id, span_id, scores }) => ({
    x: scores[xAt],
    y: scores[yAt],
    describe: () => [
      h("strong", id),
      run.objectives.map(({ name }, at) => scores[at] != null && reading({ label: name }, score(scores[at]))),
    ],
    open: () => go(spanHref({ trace_id: run.trace_id, span_id })),
  });
  const draw = (x, y) => {
    const place = ({ scores }) => [x(scores[xAt]), y(scores[yAt])];
    const name = (candidate) => {
      const [left, top] = place(candidate);
      const text = candidate.id.slice(0, LONGEST_NAME_DRAWN);
      return svg("text", { class: "named", x: left, y: top - 11 }, text, text !== candidate.id && "…");
    };
    const smallestFirst = candidates.toSorted((a, b) => kindOf(a).radius - kindOf(b).radius);
    return [
      // With more objectives the front is a surface, and a line through its shadow would mislead.
      run.objectives.length === 2 && polyline(front.map(place), KINDS.front.color),
      smallestFirst.map((each) => dot(place(each), kindOf(each))),
      named.map(name),
    ];
  };
  const stops = candidates.map(stop);
  return plot({ label: "Pareto plot", height: 396, across: axis(xAt), up: axis(yAt), stops, draw });
}
