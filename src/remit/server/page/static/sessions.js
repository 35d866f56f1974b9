// The list of sessions, with search.
import { get, sessionAddress } from "./api.js";
import { button, byId, hasKeyboard, link, make, replaceAddress, reporting, when } from "./dom.js";

const PAGE = 50;
let typing;
// The latest request. An earlier one that answers after it draws nothing.
let latest;

export async function showSessions({ query, signal }) {
  signal.addEventListener("abort", () => clearTimeout(typing));
  byId("search").value = query.get("q") ?? "";
  if (hasKeyboard()) byId("search").focus();
  await list(0);
}

function row(session) {
  const title = make("div.line", session.title || session.id);
  const facts = make("div.quiet.line", `${session.profile} · ${when(session.updated)}`);
  const excerpt = session.excerpt && make("div.quiet", session.excerpt);
  const item = make("li", link(sessionAddress(session.id), title, facts, excerpt));
  item.dataset.id = session.id;
  return item;
}

async function list(offset) {
  const [rows, q] = [byId("session-list"), byId("search").value.trim()];
  const mine = (latest = get("sessions", { q, limit: PAGE, offset }));
  const found = await mine;
  if (mine !== latest) return;
  if (!offset) rows.replaceChildren();
  // A session that changed since the last page has moved the others down.
  const shown = new Set([...rows.children].map((item) => item.dataset.id));
  const added = found.filter((session) => !shown.has(session.id)).map(row);
  rows.append(...added);
  if (offset) (added[0] ?? rows.lastChild).firstChild.focus();
  const more =
    found.length === PAGE && button("button", "Older sessions", () => list(offset + PAGE));
  const none =
    !rows.children.length && make("p.quiet", q ? "No session matches." : "No sessions yet.");
  byId("session-end").replaceChildren(more || none || "");
}

byId("search").oninput = () => {
  const q = byId("search").value.trim();
  replaceAddress(q ? `#/sessions?${new URLSearchParams({ q })}` : "#/sessions");
  clearTimeout(typing);
  typing = setTimeout(
    reporting(() => list(0)),
    200,
  );
};
