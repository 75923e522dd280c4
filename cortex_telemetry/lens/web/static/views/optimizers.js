// The list of optimizer runs, and one run with its convergence curves and Pareto plot.

import { api, href, period, spanHref } from "../address.js";
import { choice, periodPicker } from "../controls.js";
import { h } from "../dom.js";
import { count, duration, plural, score, timestamp } from "../format.js";
import { card, heading, later, message, table } from "../layout.js";
import { badge, droppedNotice, figure, usageFigures } from "../parts.js";
import { legend } from "../plot.js";
import { convergence, KINDS, paretoPlot } from "../scorecharts.js";

const MOST_CANDIDATES_LISTED = 200;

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

function paretoCard(run, query) {
  const names = run.objectives.map(({ name }) => name);
  if (names.length < 2) return card("Pareto front", h("p.nothing", "A Pareto plot needs two objectives."));
  const axes = {
    x: names.includes(query.x) ? query.x : names[1],
    y: names.includes(query.y) ? query.y : names[0],
  };
  const options = Object.fromEntries(names.map((name) => [name, name]));
  const pickers = h(
    "div.toolbar",
    choice(axes, "y", "Vertical axis", options),
    "by",
    choice(axes, "x", "Horizontal axis", options),
  );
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
  const curves = run.objectives.map((_, at) => convergence(run, at, height));
  const onFront = run.candidates.filter((each) => each.on_front).length;
  return [
    heading(run.optimizer, h("a.button", { href: spanHref(run) }, "Open the waterfall")),
    run.status === "error" && h("p.notice.error", run.status_message || "The run failed."),
    droppedNotice(run.dropped),
    h(
      "dl.tiles",
      figure("Selected", h("div.name", run.selected ?? "–"), h("span.name", run.artifact)),
      figure(
        "Rounds",
        count(run.rounds.length),
        `${duration(run.duration_ms)}, from ${timestamp(run.start_ms)}`,
      ),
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
