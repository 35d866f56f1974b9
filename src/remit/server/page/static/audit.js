// The audit record, the newest first. Its filters are in the address.
import { get, sessionAddress } from "./api.js";
import { shown } from "./calls.js";
import { button, byId, hasKeyboard, link, make, replaceAddress, reporting, when } from "./dom.js";

const PAGE = 50;
const form = byId("audit-filters");
let typing;
// The latest request. An earlier one that answers after it draws nothing.
let latest;

const filters = () =>
  Object.fromEntries(
    [...new FormData(form)]
      .map(([name, value]) => [name, value.trim()])
      .filter(([, value]) => value),
  );

export async function showAudit({ query, signal }) {
  signal.addEventListener("abort", () => clearTimeout(typing));
  for (const field of form.elements) field.value = query.get(field.name) ?? "";
  if (hasKeyboard()) form.elements.tool.focus();
  await list();
}

function row(record) {
  const what = [record.kind !== "call" && record.kind, record.tool.replace(/^tool::/, "")]
    .filter(Boolean)
    .join(" ");
  const decided = ["call", "refusal", "approval", "connection"].includes(record.kind);
  const by = record.decision === "refused" ? record.rule : record.approver;
  const state = decided && make("span.state", by ? `${record.decision} by ${by}` : record.decision);
  const given = (indent) =>
    record.salt === null ? "Deleted with its session" : shown(record.arguments, indent);
  const summary = make(
    "summary",
    make("b.name", what),
    state,
    make("span.quiet.name", given().slice(0, 200)),
  );
  const rule =
    record.rule &&
    make("div", "Rule ", make("code", record.rule), ", in ", make("code", record.source));
  const answered = record.approver && make("div", `Answered by ${record.approver}`);
  const session =
    record.session_id &&
    make("div", "Session ", link(sessionAddress(record.session_id), record.session_id));
  const details = make("details", summary, make("pre", given(2)), rule, answered, session);
  details.classList.toggle("refused", record.decision === "refused");
  return make(
    "li",
    details,
    make(
      "div.quiet",
      [when(record.time), record.profile, record.front].filter(Boolean).join(" · "),
    ),
  );
}

async function list(before) {
  const { days, ...query } = filters();
  const since = days && Date.now() / 1000 - days * 86_400;
  const mine = (latest = get("audit", { ...query, since, before, limit: PAGE }));
  const found = await mine;
  if (mine !== latest) return;
  const [rows, added] = [byId("audit-list"), found.map(row)];
  if (!before) rows.replaceChildren();
  rows.append(...added);
  if (before) (added[0] ?? rows.lastChild).querySelector("summary").focus();
  const more =
    found.length === PAGE && button("button", "Older records", () => list(found.at(-1).number));
  byId("audit-end").replaceChildren(
    more || (rows.children.length ? "" : make("p.quiet", "No record matches.")),
  );
}

form.onsubmit = (event) => event.preventDefault();
form.oninput = () => {
  replaceAddress(`#/audit?${new URLSearchParams(filters())}`);
  clearTimeout(typing);
  typing = setTimeout(
    reporting(() => list()),
    200,
  );
};
