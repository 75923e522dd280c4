// Show the view that the address names.

import { api, here, href, period } from "./address.js";
import { carryingLink } from "./controls.js";
import { h, printable, refill } from "./dom.js";
import { failure, message } from "./layout.js";
import { visitMemory } from "./memory.js";
import { costView } from "./views/cost.js";
import { optimizerView, optimizersView } from "./views/optimizers.js";
import { overviewView } from "./views/overview.js";
import { sessionsView, sessionView } from "./views/sessions.js";
import { statsView } from "./views/stats.js";
import { traceView, tracesView } from "./views/traces.js";

// By the first part of the path. `one` shows the item that the rest of the path names.
const ALL_SECTIONS = [
  { path: "", label: "Overview", all: overviewView },
  { path: "traces", label: "Traces", all: tracesView, one: traceView },
  { path: "cost", label: "Cost", all: costView },
  { path: "stats", label: "Stats", all: statsView },
  { path: "sessions", label: "Sessions", all: sessionsView, one: sessionView },
  { path: "optimizers", label: "Optimizers", all: optimizersView, one: optimizerView },
];

// A shared ledger holds only the bill. If the server fails here, the first view says why.
const about = await api("about").catch(() => ({ has_traces: true }));
const SECTIONS = about.has_traces ? ALL_SECTIONS : ALL_SECTIONS.filter(({ path }) => path === "cost");

const main = document.querySelector("main");
let latestVisit = null;
let shownPath = null;
let focusedId = "";
// The memory of the view on the page, from when that view has loaded whole. Until then, `arriving` holds it.
let settled = null;
let arriving = null;

function restorePlace() {
  const focused = focusedId && document.activeElement === main && document.getElementById(focusedId);
  if (focused) focused.focus({ preventScroll: true });
  if (focused instanceof HTMLInputElement) focused.selectionStart = focused.value.length;
  if (!arriving || main.querySelector("[aria-busy=true]")) return;
  [settled, arriving] = [arriving, null];
  if (settled.recalled.scroll) scrollTo(0, settled.recalled.scroll);
}

function showNavigation(current) {
  const link = (section, index) => {
    const state = { "aria-current": section === current && "page", title: `Key: ${index + 1}` };
    return carryingLink("a", (query) => href(section.path, period(query)), state, section.label);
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
  const section = first ? SECTIONS.find(({ path }) => path === first) : SECTIONS[0];
  settled = arriving = null;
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
  if (!isSameView) scrollTo(0, 0);
  arriving = visitMemory();
  restorePlace();
  shownPath = visit.path;
  document.title = printable(`${main.querySelector("h1")?.textContent ?? "Error"} · Lens`);
}

function onShortcut(event) {
  if (event.target.matches("input, select") || event.ctrlKey || event.metaKey || event.altKey) return;
  document.querySelector("nav").children[Number(event.key) - 1]?.click();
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
history.scrollRestoration = "manual";
const rememberScroll = () => settled?.remember({ scroll: scrollY });
// A scroll event waits for the next frame, which a click or a reload may come before.
for (const type of ["scroll", "click", "pagehide"]) addEventListener(type, rememberScroll, true);
main.addEventListener("loaded", restorePlace);
addEventListener("hashchange", show);
show();
