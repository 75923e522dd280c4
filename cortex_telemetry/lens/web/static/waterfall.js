// A trace as a waterfall, for `ui`, `trace --html` and notebooks alike.
// Only the rows in sight exist as elements, so a trace of any length scrolls at the same speed.

import { scoreBadge } from "./chat.js";
import { spanDetail } from "./detail.js";
import { clamp, h, onKeys, refill } from "./dom.js";
import { count, duration, plural, timestamp } from "./format.js";
import { attributionNotes, badge, cost, droppedNotice, errorBadge, figure, usageFigures } from "./parts.js";
import { headings, ROW_HEIGHT, spanRow } from "./rows.js";
import { SpanTree } from "./tree.js";

const SPARE_ROWS = 12;
const SETTLING_MS = 150;
const SHORTEST_VIEW_MS = 0.001;

function summary(trace, actions) {
  const gaps = trace.spans.filter((span) => span.gap).length;
  const errors = trace.spans.filter((span) => span.status === "error").length;
  const latestScores = new Map(trace.scores.map((score) => [score.name, score]));
  return h(
    "header.trace-summary",
    h(
      "div.title",
      h("h1", trace.name),
      h("p.notes", h("span", `${timestamp(trace.start_ms)} UTC`), h("code", trace.trace_id), actions),
      h("p.notes", attributionNotes(trace.attribution), [...latestScores.values()].map(scoreBadge)),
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

/** Text as a search compares it: case and the encoding of accents do not count. */
function caseless(text) {
  return text.normalize().toUpperCase();
}

function mentions(span, text) {
  const words = [
    `${span.name} ${span.subject}`,
    span.span_id,
    span.outcome,
    span.status_message,
    span.attributes,
    span.events.map((event) => [event.name, event.attributes]),
    span.messages?.map((each) => [each.text, each.tool_calls.map(Object.values)]),
  ];
  return words.flat(Infinity).some((word) => word && caseless(word).includes(text));
}

export class Waterfall {
  /**
   * Options: `spanId` to start on, `onSelect(span)`, `hrefOf(link)`, `actions` for the title,
   * and `memory`, which keeps the selection, zoom, folds, search and scroll.
   */
  constructor(trace, { spanId, onSelect, hrefOf, actions, memory }) {
    Object.assign(this, { trace, onSelect, hrefOf, memory });
    const { selected = spanId, zoom, folds = [], search = "", top } = memory?.recalled ?? {};
    const places = new Map(trace.spans.map((span, index) => [span.span_id, index]));
    this.tree = new SpanTree(
      trace.spans,
      folds.map((id) => places.get(id)),
    );
    this.wholeView = viewOf(0, trace.duration_ms);
    this.view = zoom ?? this.wholeView;
    this.selected = this.tree.shownFor(places.get(selected) ?? 0);
    this.search = search;
    this.startingTop = top;
    // The row elements that exist, by span index.
    this.drawn = new Map();

    this.headings = h("div.row.headings", { "aria-hidden": "true" });
    this.rows = h("div.rows");
    this.scroller = this.#scroller();
    this.detail = h("aside.detail", { "aria-label": "Span details", tabindex: 0 });
    this.element = h(
      trace.spans.some((span) => span.messages) ? "div.waterfall.with-chat" : "div.waterfall",
      { style: { "--row-height": `${ROW_HEIGHT}px` } },
      summary(trace, actions),
      droppedNotice(trace.dropped),
      unplacedNotice(trace.unplaced),
      h("div.panes", h("div.spans", this.#toolbar(), this.headings, this.scroller), this.detail),
    );
    this.#markMatches();
    this.#showZoom();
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
      s: () => this.#nextSlowest(),
      z: () => this.#zoom(),
    };
    const onclick = ({ target }) => {
      const row = target.closest(".row");
      if (!row) return;
      const index = Number(row.dataset.index);
      if (target.matches(".parent .toggle")) this.#toggle(index);
      else this.#select(index);
    };
    const onscroll = () => {
      this.#draw();
      this.memory?.remember({ top: this.scroller.scrollTop });
    };
    const properties = { role: "tree", tabindex: 0, "aria-label": "Spans", onscroll };
    return h("div.scroller", { ...properties, onclick, onkeydown: onKeys(keys) }, this.rows);
  }

  #toolbar() {
    const button = (label, onclick, title) => h("button", { type: "button", onclick, title }, label);
    const isMatch = (index) => this.matches.has(index);
    const search = h("input", {
      type: "search",
      value: this.search,
      placeholder: "Find a span",
      "aria-label": "Find a span",
      oninput: () => this.#find(search.value),
      onkeydown: onKeys({ Enter: (event) => this.#selectNext(isMatch, event.shiftKey ? -1 : 1) }),
    });
    this.found = h("output.muted");
    this.zoomButton = button("", () => this.#zoom(), "Key: z");
    const hasErrors = this.trace.spans.some((span) => span.status === "error");
    return h(
      "div.toolbar",
      search,
      this.found,
      hasErrors && button("Next error", () => this.#nextError(), "Key: e"),
      button("Slowest", () => this.#nextSlowest(), "The span with the most self time, then the next. Key: s"),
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
    const idOf = (place) => this.tree.spans[place].span_id;
    this.memory?.remember({
      selected: idOf(index),
      folds: [...this.tree.folded].map(idOf),
      search: this.search,
    });
    // Browsers limit how often the address may change, and a held key goes past that.
    clearTimeout(this.settling);
    this.settling = setTimeout(() => this.onSelect?.(this.tree.spans[index]), SETTLING_MS);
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

  #nextSlowest() {
    const { spans } = this.tree;
    this.bySelfTime ??= [...spans.keys()]
      .filter((index) => !spans[index].gap)
      .sort((a, b) => spans[b].self_ms - spans[a].self_ms);
    const isGoingOn = this.bySelfTime[this.slowestRank] === this.selected;
    this.slowestRank = isGoingOn ? (this.slowestRank + 1) % this.bySelfTime.length : 0;
    this.#select(this.bySelfTime[this.slowestRank]);
  }

  #markMatches() {
    const text = caseless(this.search.trim());
    const { spans } = this.tree;
    this.matches = new Set(text ? [...spans.keys()].filter((index) => mentions(spans[index], text)) : []);
    refill(this.found, text && `${count(this.matches.size)} found`);
  }

  #find(search) {
    this.search = search;
    this.#markMatches();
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
    this.memory?.remember({ zoom: zoomIn ? this.view : null });
    this.#showZoom();
    this.#showSelected();
  }

  #showZoom() {
    refill(this.zoomButton, this.view === this.wholeView ? "Zoom to span" : "Whole trace");
    refill(this.headings, headings(this.view));
  }

  #showDetail() {
    const ways = { hrefOf: this.hrefOf, select: (index) => this.#select(index) };
    refill(this.detail, spanDetail(this.trace, this.tree, this.selected, ways));
    this.detail.scrollTop = 0;
  }

  /** Scroll the selected row into sight, and draw every row afresh. */
  #showSelected() {
    const { scroller, tree } = this;
    this.rows.style.height = `${tree.visible.length * ROW_HEIGHT}px`;
    const top = tree.visible.indexOf(this.selected) * ROW_HEIGHT;
    scroller.scrollTop =
      this.startingTop ?? clamp(scroller.scrollTop, top + ROW_HEIGHT - scroller.clientHeight, top);
    this.startingTop = null;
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
