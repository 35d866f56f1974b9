// A session's steps, drawn from its stored entries or from a run's events.
import { get, sessionPath } from "./api.js";
import { askStep } from "./asking.js";
import { callStep, openCalls, parts } from "./calls.js";
import { button, focus, make, plural, reporting } from "./dom.js";
import { rendered, speech } from "./markdown.js";

// How many entries are drawn at a time, so that a long session opens as fast as a short one.
const WINDOW = 120;

export const readSession = (id, before, signal) =>
  get(sessionPath(id), { last: WINDOW, before }, signal);

const userStep = (content) =>
  make("div.step.user", ...parts(content, (text) => make("div.said", text)));

const endStep = (why) =>
  why === "Cancelled."
    ? make("div.step.stopped", "Stopped")
    : make("div.step.failed.problem.said", `Failed: ${why}`);

const tokensOf = ({ tokens, children }) =>
  Object.values(children).reduce(
    (sum, child) => sum + tokensOf(child),
    tokens.input + tokens.output,
  );

function receiptStep(receipt) {
  const facts = [plural(receipt.turns, "turn"), plural(receipt.calls, "call")];
  if (receipt.refusals.length) facts.push(`${receipt.refusals.length} refused`);
  facts.push(plural(tokensOf(receipt), "token"));
  if (receipt.cost) facts.push(`$${receipt.cost.toFixed(receipt.cost < 0.1 ? 4 : 2)}`);
  const changed = receipt.files_changed;
  if (changed.length)
    facts.push(
      `changed ${changed.length > 5 ? plural(changed.length, "file") : changed.join(", ")}`,
    );
  const guarded = receipt.protected_changed.join(", ");
  const warning = guarded && make("div.problem", `Protected files changed: ${guarded}`);
  const lost =
    receipt.lost.length &&
    make("div.problem", `Undo cannot bring back: ${receipt.lost.join(", ")}`);
  const patches =
    receipt.patches.length &&
    make("div", `Subagents' patches that are not applied: ${receipt.patches.join(", ")}`);
  return make("div.step.receipt.quiet", warning, lost, patches, facts.join(" · "));
}

function parsed(text) {
  try {
    return JSON.parse(text);
  } catch {
    return text;
  }
}

function subagentStep(child) {
  const title = make("span.quiet", child.title);
  const step = make(
    "details.step.subagent",
    make("summary", make("b", `Subagent (${child.profile})`), title),
  );
  const load = async () => step.append(await storedSteps(await readSession(child.id)));
  step.addEventListener("toggle", reporting(load), { once: true });
  return step;
}

function earlierButton(session) {
  const more = button("button.earlier", "Show earlier messages", async () => {
    const steps = await storedSteps(await readSession(session.id, session.start));
    if (!more.isConnected) return;
    const last = steps.lastElementChild;
    more.replaceWith(steps);
    focus(last);
    last.scrollIntoView({ block: "center" });
  });
  return more;
}

export async function storedSteps(session) {
  const [steps, calls] = [new DocumentFragment(), openCalls()];
  const receipts = new Map(session.runs.map((run) => [run.end, run.receipt]));
  if (session.start) steps.append(earlierButton(session));
  for (const [at, entry] of session.entries.entries()) {
    const next = session.start + at + 1;
    if (entry.role === "user") steps.append(userStep(entry.content));
    else if (entry.role === "summary") {
      steps.append(
        make(
          "details.step",
          make("summary", "Earlier messages were summarised"),
          make("pre", entry.text),
        ),
      );
    } else if (entry.role === "assistant") {
      if (entry.text) {
        const said = speech();
        said.add(entry.text);
        steps.append(said.step);
      }
      for (const call of entry.calls ?? [])
        steps.append(calls.add(call.id, callStep(call.name, parsed(call.arguments))));
      if (entry.stopped) steps.append(endStep(entry.stopped));
    } else calls.take(entry.call_id)?.finish(entry.content, entry.is_error, entry.refused_by);
    const child = session.children.find((each) => each.id === session.spawned[next - 1]);
    if (child) steps.append(subagentStep(child));
    if (receipts.has(next)) steps.append(receiptStep(receipts.get(next)));
  }
  // A plugin can start subagents with no call to show for it.
  const placed = new Set(Object.values(session.spawned));
  if (!session.start)
    steps.prepend(...session.children.filter((child) => !placed.has(child.id)).map(subagentStep));
  await rendered();
  return steps;
}

// Returns a function that draws one agent's events in `place`.
export function liveSteps(place, sessionId) {
  const [calls, children, asked] = [openCalls(), new Map(), new Map()];
  let said = null;

  function ask(event) {
    const { step, settle } = askStep(event, sessionId);
    asked.set(event.id, settle);
    place.append(step);
  }

  const handlers = {
    joined({ message, images }) {
      if (message === null) return;
      const step = place.appendChild(userStep([{ type: "text", text: message }]));
      if (images) step.append(make("div.quiet", plural(images, "image")));
    },
    text({ text }) {
      if (!said) place.append((said = speech()).step);
      said.add(text);
    },
    turn: () => (said = null),
    tool_call: (event) =>
      place.append(calls.add(event.call_id, callStep(event.name, event.arguments))),
    tool_progress: (event) => calls.peek(event.call_id)?.progress(event.text),
    tool_result: (event) =>
      calls.take(event.call_id)?.finish(event.content, event.is_error, event.refusal?.rule),
    approval: ask,
    question: ask,
    settled: (event) => asked.get(event.id)(event),
    notice: ({ text }) => place.append(make("div.step.quiet", text)),
    child({ agent_id: name, event }) {
      if (!children.has(name)) {
        const box = make("details.step.subagent", make("summary", make("b", `Subagent ${name}`)));
        children.set(name, liveSteps(place.appendChild(box), sessionId));
      }
      children.get(name)(event);
      if (event.type === "result") children.delete(name);
    },
    result({ status, error, receipt }) {
      if (status !== "done") place.append(endStep(error));
      place.append(receiptStep(receipt));
    },
  };
  return (event) => handlers[event.type]?.(event);
}
