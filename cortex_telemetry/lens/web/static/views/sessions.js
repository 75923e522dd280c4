// The list of sessions, and one session's turns in order.

import { api, sessionHref, spanHref } from "../address.js";
import { chat, scoreList } from "../chat.js";
import { attributionColumns, costColumn, scoreColumns, tokensColumn } from "../columns.js";
import { filterBar, periodPicker, searchField } from "../controls.js";
import { h } from "../dom.js";
import { count, duration, timestamp } from "../format.js";
import { heading, message } from "../layout.js";
import { pagedTable } from "../paging.js";
import { attributionNotes, caveats, cost, errorBadge, figure, notices, usageFigures } from "../parts.js";

function columnsFor(sessions) {
  const name = ({ session_id: id, errors }) =>
    h("div.inline", h("a.name", { href: sessionHref(id), title: id }, id), errorBadge(errors));
  return [
    { title: "Session", type: "wide", cell: name },
    ...attributionColumns(sessions),
    ...scoreColumns(sessions, "Mean scores"),
    { title: "Last turn (UTC)", type: "optional muted", cell: (each) => timestamp(each.last_ms) },
    { title: "Turns", type: "number", cell: (each) => count(each.turns) },
    tokensColumn,
    costColumn("Cost", "usage"),
  ];
}

export function sessionsView(query) {
  const advice = ["A session is the turns that share an id: ", h("code", "ct.agent_turn(session_id=...)")];
  return [
    heading("Sessions", periodPicker(query)),
    h("div.toolbar.filters", searchField(query, "Search the turns"), filterBar(query)),
    pagedTable("sessions", query, columnsFor, message("No session matches", advice)),
  ];
}

function turnCard(turn, number) {
  const title = `Turn ${number}`;
  const facts = [
    timestamp(turn.start_ms),
    duration(turn.duration_ms),
    turn.usage.calls > 0 && cost(turn.usage),
  ];
  return h(
    "section.card.turn",
    { "aria-label": title },
    h(
      "header",
      h("div.inline", h("h2", title), h("span.muted.name", turn.turn_id), errorBadge(turn.errors)),
      h(
        "div.notes",
        facts.map((fact) => h("span", fact)),
        caveats(turn.usage),
        h("a", { href: spanHref(turn) }, "Waterfall"),
      ),
    ),
    turn.messages.length > 0 && chat(turn.messages),
    turn.scores.length > 0 && scoreList(turn.scores),
  );
}

export async function sessionView(query, id) {
  const session = await api("session", { id: decodeURIComponent(id) });
  const { shown: turns, usage } = session;
  const failed = turns.filter((turn) => turn.errors).length;
  return h(
    "div.session",
    heading(session.session_id, h("p.notes", attributionNotes(session.attribution))),
    h(
      "dl.tiles",
      figure("Turns", count(session.turns), failed > 0 && `${count(failed)} with errors`),
      usageFigures(usage),
    ),
    notices(session.notes),
    turns.map((turn, index) => turnCard(turn, session.turns - turns.length + index + 1)),
    !turns.some((turn) => turn.messages.length) &&
      h("p.notes", "To read the conversation here, record it with", h("code", "capture_content=True")),
  );
}
