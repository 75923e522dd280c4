// A trace as a waterfall, for `ui`, `trace --html` and notebooks alike.
// Only the rows in sight exist as elements, so a trace of any length scrolls at the same speed.

import { spanDetail } from "./detail.js";
import { clamp, h, onKeys, refill } from "./dom.js";
import { count, duration, plural, timestamp } from "./format.js";
import { badge, cost, droppedNotice, errorBadge, figure, usageFigures } from "./parts.js";
import { headings, ROW_HEIGHT, spanRow } from "./rows.js";
import { SpanTree } from "./tree.js";

const SPARE_ROWS = 12;
const SETTLING_MS = 150;
const SHORTEST_VIEW_MS = 0.001;

function summary(trace, actions) {
  const gaps = trace.spans.filter((span) => span.gap).length;
  const errors = trace.spans.filter((span) => span.status === "error").length;
  return h(
    "header.trace-summary",
    h(
      "div.title",
      h("h1", trace.name),
      h("p.notes", h("span", `${timestamp(trace.start_ms)} UTC`), h("code", trace.trace_id), actions),
    ),
    h(
      "dl.figures",
      figure("Duration", duration(trace.duration_ms)),
      figure(
        "Spans",
        count(trace.spans.length - gaps),
        errorBadge(errors),
        gaps > 0 && badge("warning", `${count(gaps)} missing`),
      ),
      trace.usage.calls > 0 && usageFigures(trace.usage),
    ),
  );
}

function unplacedNotice(usage) {
  if (!usage) return null;
  const calls = plural(usage.calls, "call");
  return h("p.notice", `The total includes ${calls} with no span in the store, costing `, cost(usage), ".");
}

function viewOf(from, length) {
  return { from, to: from + Math.max(length, SHORTEST_VIEW_MS) };
}

function mentions(span, text) {
  const words = [span.name, span.span_id, span.status_message, ...span.attributes.flat()];
  return words.some((word) => word?.toLowerCase().includes(text));
}

export class Waterfall {
  /** Options: `spanId` to start on, `onSelect(span)`, `hrefOf(link)`, and `actions` for the title. */
  constructor(trace, { spanId, onSelect, hrefOf, actions }) {
    Object.assign(this, { trace, onSelect, hrefOf });
    this.tree = new SpanTree(trace.spans);
    this.wholeView = this.view = viewOf(0, trace.duration_ms);
    this.selected = Math.max(
      0,
      trace.spans.findIndex((span) => span.span_id === spanId),
    );
    this.matches = new Set();
    // The row elements that exist, by span index.
    this.drawn = new Map();

    this.headings = h("div.row.headings", { "aria-hidden": "true" }, headings(this.view));
    this.rows = h("div.rows");
    this.scroller = this.#scroller();
    this.detail = h("aside.detail", { "aria-label": "Span details", tabindex: 0 });
    this.element = h(
      "div.waterfall",
      { style: { "--row-height": `${ROW_HEIGHT}px` } },
      summary(trace, actions),
      droppedNotice(trace.dropped),
      unplacedNotice(trace.unplaced),
      h("div.panes", h("div.spans", this.#toolbar(), this.headings, this.scroller), this.detail),
    );
    this.#showDetail();
    // This also fires once the element is on the page, when rows can first be measured.
    new ResizeObserver(() => this.#showSelected()).observe(this.scroller);
  }

  #scroller() {
    const page = () => Math.floor(this.scroller.clientHeight / ROW_HEIGHT) - 1;
    const keys = {
      ArrowDown: () => this.#move(1),
      ArrowUp: () => this.#move(-1),
      PageDown: () => this.#move(page()),
      PageUp: () => this.#move(-page()),
      End: () => this.#move(Infinity),
      Home: () => this.#move(-Infinity),
      ArrowLeft: () => this.#foldOrLeave(),
      ArrowRight: () => this.#unfoldOrEnter(),
      Enter: () => this.#toggle(this.selected),
      " ": () => this.#toggle(this.selected),
      e: () => this.#nextError(),
      z: () => this.#zoom(),
    };
    const onclick = ({ target }) => {
      const row = target.closest(".row");
      if (!row) return;
      const index = Number(row.dataset.index);
      if (target.matches(".parent .toggle")) this.#toggle(index);
      else this.#select(index);
    };
    const properties = { role: "tree", tabindex: 0, "aria-label": "Spans", onscroll: () => this.#draw() };
    return h("div.scroller", { ...properties, onclick, onkeydown: onKeys(keys) }, this.rows);
  }

  #toolbar() {
    const button = (label, onclick, title) => h("button", { type: "button", onclick, title }, label);
    const isMatch = (index) => this.matches.has(index);
    const search = h("input", {
      type: "search",
      placeholder: "Find a span",
      "aria-label": "Find a span",
      oninput: () => this.#find(search.value),
      onkeydown: onKeys({ Enter: (event) => this.#selectNext(isMatch, event.shiftKey ? -1 : 1) }),
    });
    this.found = h("output.muted");
    this.zoomButton = button("Zoom to span", () => this.#zoom(), "Key: z");
    const hasErrors = this.trace.spans.some((span) => span.status === "error");
    return h(
      "div.toolbar",
      search,
      this.found,
      hasErrors && button("Next error", () => this.#nextError(), "Key: e"),
      this.zoomButton,
      button("Collapse", () => this.#foldFrom(1)),
      button("Expand", () => this.#foldFrom(Infinity)),
    );
  }

  #select(index) {
    this.selected = index;
    this.tree.reveal(index);
    this.#showSelected();
    this.#showDetail();
    // Browsers limit how often the address may change, and a held key goes past that.
    clearTimeout(this.settling);
    this.settling = setTimeout(() => this.onSelect(this.tree.spans[index]), SETTLING_MS);
  }

  #move(rows) {
    const { visible } = this.tree;
    this.#select(visible[clamp(visible.indexOf(this.selected) + rows, 0, visible.length - 1)]);
  }

  #selectNext(isWanted, direction = 1) {
    const { length } = this.tree.spans;
    for (let step = 1; step <= length; step += 1) {
      const index = (this.selected + length + step * direction) % length;
      if (isWanted(index)) return this.#select(index);
    }
  }

  #nextError() {
    this.#selectNext((index) => this.tree.spans[index].status === "error");
  }

  #find(query) {
    const text = query.trim().toLowerCase();
    const { spans } = this.tree;
    this.matches = new Set(text ? [...spans.keys()].filter((index) => mentions(spans[index], text)) : []);
    refill(this.found, text && `${count(this.matches.size)} found`);
    const [first = this.selected] = this.matches;
    this.#select(first);
  }

  #toggle(index) {
    this.tree.toggle(index);
    this.#select(index);
  }

  #foldOrLeave() {
    if (this.tree.isOpen(this.selected)) this.#toggle(this.selected);
    else if (this.tree.parents[this.selected] >= 0) this.#select(this.tree.parents[this.selected]);
  }

  #unfoldOrEnter() {
    if (this.tree.isOpen(this.selected)) this.#move(1);
    else this.#toggle(this.selected);
  }

  #foldFrom(depth) {
    this.tree.foldFrom(depth);
    this.#select(this.tree.shownFor(this.selected));
  }

  #zoom() {
    const span = this.tree.spans[this.selected];
    const zoomIn = this.view === this.wholeView;
    this.view = zoomIn ? viewOf(span.offset_ms, span.duration_ms) : this.wholeView;
    refill(this.zoomButton, zoomIn ? "Whole trace" : "Zoom to span");
    refill(this.headings, headings(this.view));
    this.#showSelected();
  }

  #showDetail() {
    refill(this.detail, spanDetail(this.trace, this.tree, this.selected, this.hrefOf));
    this.detail.scrollTop = 0;
  }

  /** Scroll the selected row into sight, and draw every row afresh. */
  #showSelected() {
    const { scroller, tree } = this;
    this.rows.style.height = `${tree.visible.length * ROW_HEIGHT}px`;
    const top = tree.visible.indexOf(this.selected) * ROW_HEIGHT;
    scroller.scrollTop = clamp(scroller.scrollTop, top + ROW_HEIGHT - scroller.clientHeight, top);
    scroller.setAttribute("aria-activedescendant", `row-${this.selected}`);
    this.drawn.clear();
    this.#draw();
  }

  #draw() {
    const { scrollTop, clientHeight } = this.scroller;
    const first = Math.max(0, Math.floor(scrollTop / ROW_HEIGHT) - SPARE_ROWS);
    const last = Math.ceil((scrollTop + clientHeight) / ROW_HEIGHT) + SPARE_ROWS;
    const wanted = this.tree.visible.slice(first, last);
    this.drawn = new Map(wanted.map((index) => [index, this.drawn.get(index) ?? this.#row(index)]));

    // Rows that stay are left in place, so that the browser keeps their layout.
    const elements = new Set(this.drawn.values());
    for (const row of [...this.rows.children]) if (!elements.has(row)) row.remove();
    [...elements].forEach((row, place) => {
      if (row.parentNode) return;
      row.style.top = `${(first + place) * ROW_HEIGHT}px`;
      this.rows.insertBefore(row, this.rows.children[place] ?? null);
    });
  }

  #row(index) {
    const state = { view: this.view, selected: index === this.selected, matched: this.matches.has(index) };
    return spanRow(this.tree, index, state);
  }
}
