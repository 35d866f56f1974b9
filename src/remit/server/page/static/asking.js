// An approval or a question that waits for the user.
import { post, sessionPath } from "./api.js";
import { output, shown } from "./calls.js";
import { button, byId, focus, make } from "./dom.js";

// The next request can appear under the pointer that answered the last one, so its buttons start
// disabled for longer than a double click takes.
const DISABLED_MILLISECONDS = 700;
const APPROVED = new Map([
  [true, "Allowed"],
  ["session", "Allowed for this session"],
  [false, "Denied"],
]);

// Returns the step, and a function to call with its `settled` event.
export function askStep(event, sessionId) {
  const choices = Object.assign(make("fieldset.bar"), { disabled: true });
  const reply = (answer) => async (click) => {
    if (click.detail > 1) return;
    focus(step);
    choices.disabled = true;
    try {
      await post(`${sessionPath(sessionId)}/answer`, { id: event.id, answer: answer() });
    } finally {
      choices.disabled = false;
    }
  };
  const who = event.agent ? `Subagent ${event.agent}: ` : "";
  const title = who + (event.type === "question" ? event.text : `Allow ${event.tool}?`);
  const step = Object.assign(make("div.step.asking", make("b.said", title)), {
    role: "group",
    ariaLabel: title,
  });
  if (event.type === "question") {
    const input = Object.assign(make("input"), { ariaLabel: "Your answer" });
    const send = button(
      "button.primary",
      "Answer",
      reply(() => input.value),
    );
    input.onkeydown = (key) => key.key === "Enter" && !key.isComposing && send.click();
    choices.append(
      ...event.options.map((option) =>
        button(
          "button",
          option,
          reply(() => option),
        ),
      ),
      input,
      send,
    );
  } else {
    step.append(make("div.quiet", `${event.reason} (${event.rule}, ${event.source})`));
    step.append(output(event.preview || shown(event.arguments, 2)));
    choices.append(
      button(
        "button.primary",
        "Allow",
        reply(() => true),
      ),
      button(
        "button",
        "Allow for this session",
        reply(() => "session"),
      ),
      button(
        "button",
        "Deny",
        reply(() => false),
      ),
    );
  }
  step.append(choices);

  // A frame does not come in a hidden tab, so the delay starts once the request can be seen.
  requestAnimationFrame(() => {
    if (!choices.isConnected) return;
    // The log first moves to its end, where a long request would show only its last lines.
    requestAnimationFrame(() => step.scrollIntoView({ block: "start" }));
    // The request takes the focus and no button does, so a key that is held down answers nothing.
    if (document.activeElement !== byId("message") || !byId("message").value) focus(step);
    setTimeout(() => (choices.disabled = false), DISABLED_MILLISECONDS);
  });

  function settle({ answer, expired }) {
    if (choices.contains(document.activeElement)) focus(step);
    const given = event.type === "question" ? answer : APPROVED.get(answer);
    choices.replaceWith(
      make("div.outcome.said", expired ? "Expired with no answer" : given || "Not answered"),
    );
    step.classList.add("settled");
  }
  return { step, settle };
}
