// Show the view that the address names.

import { go, here, href, period } from "./address.js";
import { h, printable, refill } from "./dom.js";
import { failure, message } from "./layout.js";
import { costView } from "./views/cost.js";
import { optimizerView, optimizersView } from "./views/optimizers.js";
import { overviewView } from "./views/overview.js";
import { traceView, tracesView } from "./views/traces.js";

// By the first part of the path. `one` shows the item that the rest of the path names.
const SECTIONS = [
  { path: "", label: "Overview", all: overviewView },
  { path: "traces", label: "Traces", all: tracesView, one: traceView },
  { path: "cost", label: "Cost", all: costView },
  { path: "optimizers", label: "Optimizers", all: optimizersView, one: optimizerView },
];

const main = document.querySelector("main");
let latestVisit = null;
let shownPath = null;
let focusedId = "";

function restoreFocus() {
  if (focusedId && document.activeElement === main) document.getElementById(focusedId)?.focus();
}

function showNavigation(current) {
  const link = (section, index) => {
    const state = { "aria-current": section === current && "page", title: `Key: ${index + 1}` };
    return h("a", { href: href(section.path, period()), ...state }, section.label);
  };
  refill(document.querySelector("nav"), SECTIONS.map(link));
}

async function content(section, ids, query) {
  const view = ids.length ? section?.one : section?.all;
  if (!view) return message("There is no such view", h("a", { href: href("") }, "Go to the overview"));
  try {
    return await view(query, ...ids);
  } catch (error) {
    return failure(error);
  }
}

async function show() {
  const visit = (latestVisit = here());
  const [first, ...ids] = visit.path.split("/");
  const section = SECTIONS.find(({ path }) => path === first);
  showNavigation(section);
  main.ariaBusy = "true";
  const view = await content(section, ids, visit.query);
  if (visit !== latestVisit) return;

  // A change of filter keeps the keyboard where it was.
  const isSameView = visit.path === shownPath;
  focusedId = isSameView ? document.activeElement.id : "";
  refill(main, view);
  main.ariaBusy = "false";
  (main.querySelector("[role=tree]") ?? main).focus({ preventScroll: true });
  restoreFocus();
  if (!isSameView) scrollTo(0, 0);
  shownPath = visit.path;
  document.title = printable(`${main.querySelector("h1")?.textContent ?? "Error"} · Lens`);
}

function onShortcut(event) {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  const section = SECTIONS[Number(event.key) - 1];
  if (section) go(href(section.path, period()));
  if (event.key === "/") {
    event.preventDefault();
    main.querySelector("input[type=search]")?.focus();
  }
}

function setUpTheme() {
  const choice = document.getElementById("theme");
  const apply = () => {
    document.documentElement.style.colorScheme = choice.value;
    localStorage.setItem("lens-theme", choice.value);
  };
  choice.value = localStorage.getItem("lens-theme") ?? "";
  choice.addEventListener("change", apply);
  apply();
}

setUpTheme();
addEventListener("keydown", onShortcut);
main.addEventListener("loaded", restoreFocus);
addEventListener("hashchange", show);
show();
