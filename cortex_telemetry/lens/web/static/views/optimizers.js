// The list of optimizer runs, and one run with its convergence curves and Pareto plot.

import { api, go, href, period, spanHref } from "../address.js";
import { choice, periodPicker, queryForm } from "../controls.js";
import { h } from "../dom.js";
import { count, duration, plural, score, ticks, timestamp } from "../format.js";
import { card, heading, later, message, table } from "../layout.js";
import { badge, figure, usageFigures } from "../parts.js";
import { legend, plot, polyline, reading, svg } from "../plot.js";

const MOST_CANDIDATES_LISTED = 200;
const KINDS = {
  selected: { label: "Selected", color: "var(--amber)", radius: 6.5 },
  front: { label: "Pareto front", color: "var(--blue)", radius: 5 },
  dominated: { label: "Dominated", color: "var(--strong-line)", radius: 4 },
};

function runList({ runs, is_cut: isCut }) {
  if (!runs.length) {
    const advice = ["Runs inside ", h("code", "with ct.optimizer_run(name):"), " appear here when they end."];
    return h("div.card", message("No optimizer runs in this period", advice));
  }
  const name = (run) => [
    h("a.name", { href: href(`optimizers/${run.trace_id}/${run.span_id}`) }, run.optimizer),
    run.status === "error" && badge("error", "error"),
  ];
  const columns = [
    { title: "Optimizer", type: "wide", cell: (run) => h("div.inline", name(run)) },
    { title: "Selected", type: "key", cell: (run) => h("div.name", run.selected) },
    { title: "Started (UTC)", type: "optional muted", cell: (run) => timestamp(run.start_ms) },
    { title: "Rounds", type: "number", cell: (run) => run.round_count },
    { title: "Duration", type: "number", cell: (run) => duration(run.duration_ms) },
  ];
  return h("div.card", table(columns, runs), isCut && h("footer.muted", "Narrow the period for older runs."));
}

export function optimizersView(query) {
  return [heading("Optimizer runs", periodPicker(query)), later(api("optimizers", period(query)), runList)];
}

function scoreAxis(values, title) {
  const least = values.reduce((a, b) => Math.min(a, b));
  const most = values.reduce((a, b) => Math.max(a, b));
  const margin = (most - least || Math.abs(most) || 1) * 0.04;
  return { ticks: ticks(least >= 0 ? Math.max(0, least - margin) : least - margin, most + margin, 5), format: score, title };
}

function direction(objective) {
  return `${objective.name} (${objective.minimize ? "lower" : "higher"} is better)`;
}

function dot(cx, cy, { color, radius }) {
  return svg("circle", { class: "dot", cx, cy, r: radius, style: { fill: color } });
}

/** Candidates and rounds hold their scores in the order of the run's objectives; `at` is the place. */
function convergence(run, objective, at, height) {
  const rounds = run.rounds.filter((round) => round.best[at] != null);
  if (!rounds.length) return null;
  const tried = run.candidates.filter((each) => each.round != null && each.scores[at] != null);
  const [first, last] = [rounds[0].round, rounds.at(-1).round];
  const best = { label: "Best so far", color: "var(--blue)", radius: 3.5 };
  const describe = (round) => [
    h("div.muted", `Round ${round.round}`),
    reading(best, score(round.best[at])),
    round.front_size != null && reading({ label: "Pareto front" }, count(round.front_size)),
  ];
  const chart = plot({
    label: `Convergence of ${objective.name}`,
    height,
    across: { ticks: rounds.map(({ round }) => round), format: count, range: [first - 0.5, last + 0.5], title: "round" },
    up: scoreAxis([...rounds.map((round) => round.best[at]), ...tried.map((each) => each.scores[at])]),
    stops: rounds.map((round) => ({ x: round.round, describe: () => describe(round) })),
    draw: (x, y) => [
      tried.map((each) => dot(x(each.round), y(each.scores[at]), { ...KINDS.dominated, radius: 3 })),
      polyline(rounds.map((round) => [x(round.round), y(round.best[at])]), best.color),
      rounds.map((round) => dot(x(round.round), y(round.best[at]), best)),
    ],
  });
  return [h("h3.muted", direction(objective)), chart];
}

function paretoPlot(run, xAt, yAt) {
  const points = run.candidates
    .map((candidate) => ({ candidate, x: candidate.scores[xAt], y: candidate.scores[yAt] }))
    .filter(({ x, y }) => x != null && y != null)
    .sort((a, b) => a.x - b.x);
  if (!points.length) return h("p.nothing", "No candidate has both scores.");
  const kindOf = ({ candidate }) => (candidate.selected ? KINDS.selected : KINDS[candidate.on_front ? "front" : "dominated"]);
  const describe = ({ id, scores }) => [
    h("strong", id),
    run.objectives.map(({ name }, at) => scores[at] != null && reading({ label: name }, score(scores[at]))),
  ];
  const front = points.filter(({ candidate }) => candidate.on_front);
  return plot({
    label: "Pareto plot",
    height: 380,
    across: scoreAxis(points.map(({ x }) => x), direction(run.objectives[xAt])),
    up: scoreAxis(points.map(({ y }) => y), direction(run.objectives[yAt])),
    stops: points.map(({ candidate, x, y }) => ({
      x,
      y,
      describe: () => describe(candidate),
      open: () => go(spanHref({ trace_id: run.trace_id, span_id: candidate.span_id })),
    })),
    draw: (x, y) => [
      // With more objectives, the front is a surface, and a line through its shadow would mislead.
      run.objectives.length === 2 && polyline(front.map((each) => [x(each.x), y(each.y)]), KINDS.front.color),
      points
        .toSorted((a, b) => kindOf(a).radius - kindOf(b).radius)
        .map((each) => dot(x(each.x), y(each.y), kindOf(each))),
    ],
  });
}

function paretoCard(run, query) {
  const names = run.objectives.map(({ name }) => name);
  if (names.length < 2) return card("Pareto front", h("p.nothing", "A Pareto plot needs two objectives."));
  const axes = { x: names.includes(query.x) ? query.x : names[1], y: names.includes(query.y) ? query.y : names[0] };
  const options = Object.fromEntries(names.map((name) => [name, name]));
  const pickers = queryForm(choice(axes, "y", "Vertical axis", options), "by", choice(axes, "x", "Horizontal axis", options));
  const chart = paretoPlot(run, names.indexOf(axes.x), names.indexOf(axes.y));
  return card("Pareto front", [names.length > 2 && pickers, chart], legend(Object.values(KINDS)));
}

function candidateTable(run) {
  const name = ({ id, span_id, selected, on_front: onFront }) => [
    h("a.name", { href: spanHref({ trace_id: run.trace_id, span_id }) }, id),
    onFront && badge("good", "front"),
    selected && badge("warning", "selected"),
  ];
  const scores = ({ name: title }, at) => ({
    title,
    type: "number",
    cell: (each) => each.scores[at] != null && score(each.scores[at]),
  });
  const columns = [
    { title: "Candidate", type: "wide", cell: (each) => h("div.inline", name(each)) },
    { title: "Round", type: "number", cell: (each) => each.round },
    ...run.objectives.map(scores),
  ];
  const ranked = run.candidates.toSorted((a, b) => b.selected - a.selected || b.on_front - a.on_front);
  const left = ranked.length - MOST_CANDIDATES_LISTED;
  return [
    table(columns, ranked.slice(0, MOST_CANDIDATES_LISTED)),
    left > 0 && h("footer.muted", `${count(left)} more are in the plots and the waterfall.`),
  ];
}

export async function optimizerView(query, trace, span) {
  const run = await api("optimizer", { trace, span });
  const height = run.objectives.length > 1 ? 170 : 340;
  const curves = run.objectives.map((objective, at) => convergence(run, objective, at, height));
  const onFront = run.candidates.filter((each) => each.on_front).length;
  return [
    heading(run.optimizer, h("a.button", { href: spanHref(run) }, "Open the waterfall")),
    run.status === "error" && h("p.notice.error", run.status_message || "The run failed."),
    h(
      "dl.tiles",
      figure("Selected", h("div.name", run.selected ?? "–"), h("span.name", run.artifact)),
      figure("Rounds", count(run.rounds.length), `${duration(run.duration_ms)}, from ${timestamp(run.start_ms)}`),
      figure("Pareto front", count(onFront), `of ${plural(run.candidates.length, "candidate")}`),
      usageFigures(run.usage),
    ),
    h(
      "div.grid.two",
      card("Convergence", curves.some(Boolean) ? curves : h("p.nothing", "No round has a score.")),
      paretoCard(run, query),
    ),
    run.candidates.length > 0 && card("Candidates", candidateTable(run)),
  ];
}
