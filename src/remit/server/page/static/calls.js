// A tool call and its result, shown as what they are: a command, a diff or a plan.
import { make } from "./dom.js";

const MAX_COLOURED_LINES = 5000;
const MAX_PROGRESS = 20_000;
const PLAN_MARKS = { pending: "To do", in_progress: "Doing", done: "Done" };
const LINE_KINDS = { "+": "added", "-": "deleted", "@": "hunk" };

export const shown = (value, indent) =>
  typeof value === "string" ? value : JSON.stringify(value, null, indent);

export function parts(content, draw) {
  return content.map((part) => {
    if (part.type === "text") return draw(part.text);
    return Object.assign(make("img"), {
      src: `data:${part.media_type};base64,${part.data}`,
      alt: "An image",
    });
  });
}

export function diff(text) {
  const [box, lines] = [make("pre.diff"), text.replace(/\n$/, "").split("\n")];
  for (const [at, line] of lines.slice(0, MAX_COLOURED_LINES).entries()) {
    const names = (first) =>
      lines[first]?.startsWith("--- ") && lines[first + 1]?.startsWith("+++ ");
    const kind =
      names(at) || names(at - 1) || line.startsWith("diff ") ? "file" : LINE_KINDS[line[0]];
    box.append(make(kind ? `span.${kind}` : "span", `${line}\n`));
  }
  if (lines.length > MAX_COLOURED_LINES)
    box.append(make("span", lines.slice(MAX_COLOURED_LINES).join("\n")));
  return box;
}

export const output = (text) =>
  /^--- .*\n\+\+\+ .*\n@@ /m.test(text) ? diff(text) : make("pre", text);

const marked = (sign, text) => text.replace(/\n$/, "").replace(/^/gm, sign);

function plan(todos) {
  const item = ({ text, status }) =>
    make(`li.${status}`, make("span.mark", PLAN_MARKS[status]), make("span", shown(text)));
  return make("ol.plan", ...todos.map(item));
}

// Returns a line for the summary and a node for the rest. A model's arguments may be of any shape.
function describe(name, given) {
  const has = (...keys) => keys.every((key) => typeof given?.[key] === "string");
  const isPlan =
    Array.isArray(given?.todos) &&
    given.todos.every((todo) => Object.hasOwn(PLAN_MARKS, todo?.status));
  if (name === "shell_exec" && has("command"))
    return [given.command, make("pre.command", `$ ${given.command}`)];
  if (name === "python_exec" && has("code")) return [given.code, make("pre.command", given.code)];
  if (name === "file_write" && has("path", "content"))
    return [given.path, diff(marked("+", given.content))];
  if (name === "file_edit" && has("path", "old", "new")) {
    return [given.path, diff(`${marked("-", given.old)}\n${marked("+", given.new)}`)];
  }
  if (name === "apply_patch" && has("patch")) return ["", diff(given.patch)];
  if (name === "todo_write" && isPlan) return ["", plan(given.todos)];
  return [shown(given), make("pre", shown(given, 2))];
}

export function callStep(name, given) {
  // Tool search wraps the calls of the tools that it finds.
  if (/^(remit_)*tool_call$/.test(name) && typeof given?.name === "string") {
    [name, given] = [given.name, given.arguments ?? {}];
  }
  const [brief, body] = describe(name, given);
  const state = make("span.state", "no result yet");
  const summary = make(
    "summary",
    make("b.name", name),
    state,
    make("span.quiet.name", brief.slice(0, 200)),
  );
  const step = Object.assign(make("details.step.call", summary, body), {
    open: body.matches(".plan"),
  });
  let progress = null;
  return {
    step,
    progress(text) {
      if (body.matches(".plan")) return;
      progress ??= step.appendChild(make("pre"));
      progress.replaceChildren(make("span", (progress.textContent + text).slice(-MAX_PROGRESS)));
      step.open = true;
    },
    finish(content, isError, rule) {
      progress?.remove();
      state.textContent = rule ? `refused by ${rule}` : isError ? "failed" : "done";
      if (isError || !body.matches(".plan")) step.append(...parts(content, output));
      if (isError) step.classList.add(rule ? "refused" : "failed");
      step.open ||= isError;
    },
  };
}

// Call ids come from the model, which may repeat one.
export function openCalls() {
  const waiting = [];
  return {
    add: (id, call) => (waiting.push({ id, call }), call.step),
    peek: (id) => waiting.find((each) => each.id === id)?.call,
    take(id) {
      const at = waiting.findIndex((each) => each.id === id);
      return at < 0 ? null : waiting.splice(at, 1)[0].call;
    },
  };
}
