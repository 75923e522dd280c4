// Which spans of a trace are folded away. Spans come in depth-first order, each with its depth.

export class SpanTree {
  constructor(spans, folded) {
    this.spans = spans;
    this.parents = new Int32Array(spans.length);
    // The descendants of span i are those after it and before ends[i].
    this.ends = new Int32Array(spans.length).fill(spans.length);
    const ancestors = [];
    spans.forEach((span, index) => {
      while (ancestors.length > span.depth) this.ends[ancestors.pop()] = index;
      this.parents[index] = ancestors.at(-1) ?? -1;
      ancestors.push(index);
    });
    this.folded = new Set(folded.filter((index) => index != null));
    // The indexes of the spans that are not folded away, in order.
    this.visible = [];
    this.#refresh();
  }

  descendants(index) {
    return this.ends[index] - index - 1;
  }

  /** The indexes of a span and its descendants. */
  subtree(index) {
    return Array.from({ length: this.ends[index] - index }, (_, offset) => index + offset);
  }

  isOpen(index) {
    return this.descendants(index) > 0 && !this.folded.has(index);
  }

  toggle(index) {
    if (this.isOpen(index)) this.folded.add(index);
    else this.folded.delete(index);
    this.#refresh();
  }

  /** Fold every span at `depth` or deeper, and unfold the others. */
  foldFrom(depth) {
    const isFolded = (index) => this.spans[index].depth >= depth && this.descendants(index) > 0;
    this.folded = new Set([...this.spans.keys()].filter(isFolded));
    this.#refresh();
  }

  reveal(index) {
    const before = this.folded.size;
    for (let above = this.parents[index]; above >= 0; above = this.parents[above]) this.folded.delete(above);
    if (this.folded.size < before) this.#refresh();
  }

  /** The span itself, or the ancestor that hides it. */
  shownFor(index) {
    return this.visible.findLast((each) => each <= index);
  }

  #refresh() {
    this.visible = [];
    let index = 0;
    while (index < this.spans.length) {
      this.visible.push(index);
      index = this.folded.has(index) ? this.ends[index] : index + 1;
    }
  }
}
