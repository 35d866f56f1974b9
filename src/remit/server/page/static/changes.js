// What a session's runs changed in the workspace, by whichever tool or program, with Undo.
import { get, post, sessionPath } from "./api.js";
import { diff } from "./calls.js";
import { button, byId, focus, make, plural, reporting, when } from "./dom.js";

const SHOWN_AT_FIRST = 3;
const MAX_REASONS = 20;

function reasons(heading, byPath) {
  const all = Object.entries(byPath);
  const lines = all
    .slice(0, MAX_REASONS)
    .map(([path, why]) => make("div", `${heading}: ${path} (${why})`));
  return all.length > MAX_REASONS
    ? [...lines, make("div", `And ${all.length - MAX_REASONS} more.`)]
    : lines;
}

// `outcome` is that of the undo or redo that was just asked of this run.
function runStep(chat, run, outcome) {
  const path = `${sessionPath(chat.id)}/changes/${encodeURIComponent(run.id)}`;
  const revert = (action, force) => async (click) => {
    // Redo appears where Undo was.
    if (click.detail > 1) return;
    await showChanges(chat, { action, ...(await post(`${path}/${action}`, { force })) });
  };
  const title = `${run.undone ? "Undone" : run.between_runs ? "Changed between runs" : "Changed"}: ${plural(run.files.length, "file")}`;
  const names = run.files.slice(0, MAX_REASONS).join(", ");
  const details = make(
    "details",
    make("summary", make("b", title), make("span.quiet.name", names)),
  );
  const load = async () => {
    const { patch, cut, omitted } = await get(path);
    details.append(
      patch ? diff(patch) : "",
      cut ? make("div", "The rest is too long to show.") : "",
    );
    details.append(...reasons("Not shown", omitted));
  };
  if (run.undone) details.append(make("pre", run.files.join("\n")));
  else details.addEventListener("toggle", reporting(load), { once: true });
  const action = button(
    "button",
    run.undone ? "Redo" : "Undo",
    revert(run.undone ? "redo" : "undo", false),
  );
  const step = make(
    "div.step.change",
    details,
    make("div.bar", action, make("span.quiet", when(run.time))),
  );
  if (outcome) {
    const { conflicts, lost, left } = outcome;
    const notes = [
      ...reasons("Left alone", conflicts),
      ...reasons("Cannot bring back", lost),
      ...reasons("Left in place", left),
    ];
    step.append(make("div.problem", ...notes));
    if (Object.keys(conflicts).length)
      step.append(button("button", "Overwrite those too", revert(outcome.action, true)));
  }
  return step;
}

export async function showChanges(chat, outcome) {
  const runs = await get(`${sessionPath(chat.id)}/changes`, {}, chat.signal);
  if (chat.busy) return;
  const box = byId("changes");
  const acted = runs.findIndex((run) => run.id === outcome?.run.id);
  const draw = (most, focused) => {
    const steps = runs.slice(0, most).map((run, at) => runStep(chat, run, at === acted && outcome));
    const more =
      runs.length > most && button("button", "Show earlier changes", () => draw(runs.length, most));
    box.replaceChildren(more || "", ...steps.toReversed());
    if (steps[focused]) focus(steps[focused]);
  };
  draw(Math.max(SHOWN_AT_FIRST, acted + 1), acted);
}
