// The start of a self-contained page, which carries its trace with it.

import { visitMemory } from "./memory.js";
import { Waterfall } from "./waterfall.js";

const carried = JSON.parse(document.getElementById("trace").textContent);
// A notebook's sandboxed frame has no address and no storage.
const keeping = window === top && {
  spanId: location.hash.slice(1),
  memory: visitMemory(),
  onSelect: (span) => history.replaceState(history.state, "", `#${span.span_id}`),
};
document.querySelector("main").append(new Waterfall(carried, keeping || {}).element);
