// Profiles against tools, and the rule behind each cell.
import { get, servedProfiles } from "./api.js";
import { byId, count, hasKeyboard, link, make, plural, reporting } from "./dom.js";

let profiles = [];

export async function showProfiles() {
  if (hasKeyboard()) byId("filter").focus();
  profiles = (await servedProfiles()).toSorted((a, b) => b.tokens - a.tokens);
  drawMatrix();
}

function costBar(tokens, most) {
  const filled = make("span");
  filled.style.width = `${(100 * tokens) / (most || 1)}%`;
  return make("span.cost", filled);
}

function heading(profile) {
  const cell = make("th", link(`#/chat?profile=${encodeURIComponent(profile.name)}`, profile.name));
  cell.title = profile.description;
  if (profile.error) cell.append(make("div.problem", "broken"));
  else if (profile.dynamic) cell.append(make("div.quiet", "dynamic"));
  else {
    cell.append(make("div", costBar(profile.tokens, profiles[0].tokens)));
    const facts = [plural(profile.tokens, "token"), plural(profile.tools.length, "tool")];
    cell.append(...[...facts, ...profile.rules].map((fact) => make("div.quiet", fact)));
  }
  return cell;
}

async function explain(profile, id, name, mark) {
  byId("matrix").querySelector(".chosen")?.classList.remove("chosen");
  mark.classList.add("chosen");
  if (profile.error || profile.dynamic) {
    const why = profile.error ?? "It is dynamic, so each request decides its tools.";
    return byId("why").replaceChildren(make("b", profile.name), make("div", why));
  }
  const decision = await get(`profiles/${encodeURIComponent(profile.name)}/explain`, { tool: id });
  if (!mark.matches(".chosen")) return;
  byId("why").replaceChildren(
    make("b", `${profile.name} ${decision.allowed ? "has" : "lacks"} ${name}`),
    make("div", decision.reason),
    make("div", "Rule ", make("code", decision.rule), ", in ", make("code", decision.source)),
  );
}

function cell(profile, id, name) {
  const granted = profile.tools.some((tool) => tool.id === id);
  const [kind, sign] = granted
    ? ["granted", "●"]
    : profile.removed[id]
      ? ["removed", "×"]
      : ["absent"];
  const mark = make(`button.${kind}`, sign);
  Object.assign(mark, { tabIndex: -1, ariaLabel: `${name} in ${profile.name}: ${kind}` });
  mark.onclick = reporting(() => explain(profile, id, name, mark));
  return make("td", mark);
}

function drawMatrix() {
  const tools = new Map(
    profiles.flatMap((profile) => profile.tools.map((tool) => [tool.id, tool])),
  );
  const dearest = Math.max(0, ...[...tools.values()].map((tool) => tool.tokens));
  const nameOf = (id) => tools.get(id)?.name ?? id.replace(/^(tool|mcp)::/, "");
  const known = new Set([
    ...tools.keys(),
    ...profiles.flatMap((profile) => Object.keys(profile.removed)),
  ]);
  const wanted = byId("filter").value.trim();
  const ids = [...known].filter((id) =>
    `${id} ${nameOf(id)}`.toLowerCase().includes(wanted.toLowerCase()),
  );
  // A tool that no profile has still gets a row, so that one can ask why.
  if (wanted && !ids.length) ids.push(wanted);
  const rows = ids.map((id) => {
    const [tool, name] = [tools.get(id), nameOf(id)];
    const cost = tool ? [count(tool.tokens), costBar(tool.tokens, dearest)] : [];
    const title = Object.assign(make("th.name", name), {
      scope: "row",
      title: tool?.effects.join(", ") ?? "",
    });
    return make(
      "tr",
      title,
      make("td.tokens.quiet", ...cost),
      ...profiles.map((p) => cell(p, id, name)),
    );
  });
  const head = make(
    "tr",
    make("th.name", "Tool"),
    make("th.tokens", "Tokens"),
    ...profiles.map(heading),
  );
  byId("matrix").replaceChildren(make("table", make("thead", head), make("tbody", ...rows)));
  byId("matrix").querySelector("button")?.setAttribute("tabindex", 0);
}

// The cells are one stop for Tab, and the arrow keys move among them.
byId("matrix").onkeydown = (event) => {
  const move = { ArrowUp: [-1, 0], ArrowDown: [1, 0], ArrowLeft: [0, -1], ArrowRight: [0, 1] }[
    event.key
  ];
  const from = event.target.closest("td");
  if (!move || !from) return;
  event.preventDefault();
  const row = from.closest("table").rows[from.parentElement.rowIndex + move[0]];
  const next = row?.cells[from.cellIndex + move[1]]?.querySelector("button");
  if (!next) return;
  byId("matrix").querySelector('button[tabindex="0"]').tabIndex = -1;
  next.tabIndex = 0;
  next.focus();
};
byId("filter").oninput = drawMatrix;
