// The start of a self-contained page, which carries its trace with it.

import { Waterfall } from "./waterfall.js";

const carried = JSON.parse(document.getElementById("trace").textContent);
const waterfall = new Waterfall(carried, {
  spanId: location.hash.slice(1),
  // A notebook's frame has no address to keep.
  onSelect: (span) => window === top && location.replace(`#${span.span_id}`),
});
document.querySelector("main").append(waterfall.element);
