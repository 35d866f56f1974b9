// One session: its timeline, its run and the next message. A run belongs to the server, so
// leaving this view only stops reading it.
import { events, get, post, request, servedProfiles, sessionAddress, sessionPath } from "./api.js";
import { showChanges } from "./changes.js";
import { button, byId, focus, hasKeyboard, make, replaceAddress, reporting, sleep } from "./dom.js";
import * as draft from "./draft.js";
import { liveSteps, readSession, storedSteps } from "./timeline.js";

const [log, scroller] = [byId("log"), byId("scroller")];
let profiles = [];
// The chat on show. `end` is the position after the last stored entry that it has drawn.
let shown = null;
// Whether the log keeps to its end as it grows.
let pinned = true;

export async function showChat({ id, query, signal }) {
  const chat = (shown = { id, signal, end: 0, busy: true, sent: false, live: null, session: null });
  const drafted = draft.restore(id);
  const chosen = query.get("profile") || drafted;
  log.replaceChildren();
  pinned = true;
  showState(chat, "loading");
  focus(hasKeyboard() ? byId("message") : scroller);
  [profiles] = await Promise.all([servedProfiles(), id && load(chat)]);
  signal.throwIfAborted();
  const names = profiles.filter((profile) => !profile.error).map((profile) => profile.name);
  byId("profile").replaceChildren(...names.map((name) => new Option(name, name)));
  const usual = chat.session?.profile ?? (names.includes("default") ? "default" : names[0]);
  byId("profile").value = names.includes(chosen) ? chosen : usual;
  chooseProfile();
  showAddress(chat);
  showState(chat, "idle");
  if (id) await join(chat);
}

function showAddress(chat) {
  const address = chat.id ? sessionAddress(chat.id) : "#/chat";
  replaceAddress(address);
  document.querySelector("nav [data-view=chat]").href = address;
  byId("delete").hidden = !chat.id;
}

function showState(chat, state, words = state === "running" ? "Running…" : "") {
  if (chat.signal.aborted) return;
  chat.busy = state !== "idle";
  const before = document.activeElement;
  byId("send").disabled = byId("profile").disabled = chat.busy;
  byId("stop").disabled = state !== "running";
  byId("status").textContent = words;
  if (chat.busy) byId("changes").replaceChildren();
  else if (chat.id) showChanges(chat).catch((error) => chat.signal.aborted || showNoChanges(error));
  if (before.disabled || (!chat.busy && before.matches(".asking")))
    focus(hasKeyboard() ? byId("message") : scroller);
}

function showNoChanges(error) {
  byId("changes").replaceChildren(
    make("p.problem", `Cannot list the changed files. ${error.message}`),
  );
}

function chooseProfile() {
  byId("about").textContent =
    profiles.find((profile) => profile.name === byId("profile").value)?.description ?? "";
  draft.save();
}

async function load(chat, before) {
  const session = await readSession(chat.id, before, chat.signal);
  const steps = await storedSteps(session);
  chat.signal.throwIfAborted();
  log.replaceChildren(steps);
  noteStored(chat, session);
}

function noteStored(chat, session) {
  Object.assign(chat, { session, live: null, end: session.start + session.entries.length });
  document.title = `${session.title || session.id} · Remit`;
}

function isUnfinished({ session }) {
  const last = session.entries.at(-1);
  return Boolean(last && (last.role !== "assistant" || last.calls || last.stopped));
}

function offerRetry(chat) {
  log.querySelector(".retry")?.remove();
  if (!isUnfinished(chat)) return;
  const note =
    !chat.session.entries.at(-1).stopped &&
    "This run has no answer. It was interrupted, or is running elsewhere.";
  const retry = button("button", "Retry", () => start(chat, { message: "", retry: true }));
  log.append(make("div.step.bar.retry", note, retry));
}

// Reads the session's run, if it has one, and joins it again whenever the connection breaks.
async function join(chat, lost = false) {
  for (; !chat.signal.aborted; lost = true) {
    if (lost) {
      showState(chat, "running", "The connection to the server is lost. Trying again…");
      await sleep(1000);
    }
    try {
      const answer = await request("GET", `${sessionPath(chat.id)}/events`, undefined, chat.signal);
      // A message was sent from here while the other replicas were being asked.
      if (!lost && chat.sent) return answer.body?.cancel();
      if (answer.status === 204) {
        // The run may have ended since its entries were read.
        if (lost || isUnfinished(chat)) await load(chat);
        offerRetry(chat);
        return lost && showState(chat, "idle");
      }
      if (await follow(chat, answer)) return;
    } catch (error) {
      if (error.status >= 500 || error.status === 429 || !error.status) continue;
      showState(chat, "idle");
      throw error;
    }
  }
}

// Draws a run's events, and tells whether its result came.
async function follow(chat, answer, accepted) {
  let draw;
  for await (const event of events(answer, chat.signal)) {
    if (event.type === "joined") accepted?.(event.session_id);
    if (chat.signal.aborted) break;
    if (event.type === "joined") {
      showState(chat, "running");
      chat.live?.remove();
      log.querySelector(".retry")?.remove();
      if (chat.end !== event.position) await load(chat, event.position);
      chat.live = log.appendChild(make("div"));
      draw = liveSteps(chat.live, chat.id);
    }
    draw?.(event);
    if (event.type !== "result") continue;
    if (draw) {
      noteStored(chat, await get(sessionPath(chat.id), { last: 1 }, chat.signal));
      offerRetry(chat);
    }
    showState(chat, "idle", event.status === "done" ? "Done." : "");
    return true;
  }
  return false;
}

async function start(chat, body) {
  if (chat.busy || chat.signal.aborted) return;
  showState(chat, "loading", "Sending…");
  chat.sent = pinned = true;
  const accepted = (id) => {
    if (!body.retry) draft.sent(chat.id, id, body);
    chat.id = id;
    if (!chat.signal.aborted) showAddress(chat);
  };
  let answer;
  try {
    const profile = byId("profile").value || null;
    answer = await request("POST", "stream", {
      ...body,
      profile,
      session_id: chat.id,
      detach: true,
    });
  } catch (error) {
    showState(chat, "idle");
    throw error;
  }
  const ended = await follow(chat, answer, accepted).catch(() => false);
  if (!ended && chat.id) await join(chat, true);
  else if (!ended) showState(chat, "idle", "The connection to the server is lost.");
}

const send = reporting(() => {
  const typed = draft.current();
  if (typed.message.trim() || typed.images.length) return start(shown, typed);
});

byId("composer").onsubmit = (event) => (event.preventDefault(), send());
byId("message").onkeydown = (event) => {
  // A phone's keyboard has no Shift+Enter, so there Enter makes a new line.
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || !hasKeyboard()) return;
  event.preventDefault();
  send();
};
byId("profile").onchange = chooseProfile;
byId("stop").onclick = reporting(() => post(`${sessionPath(shown.id)}/cancel`));
byId("new-chat").onclick = () =>
  (location.hash = `#/chat?profile=${encodeURIComponent(byId("profile").value)}`);
byId("delete").onclick = reporting(async () => {
  if (!confirm("Delete this session?")) return;
  await request("DELETE", sessionPath(shown.id));
  draft.discard(shown.id);
  document.querySelector("nav [data-view=chat]").href = "#/chat";
  location.replace("#/sessions");
});

let lastTop = 0;
scroller.onscroll = () => {
  // Growth moves the end away too, so only a move upwards lets go of it.
  const atEnd = scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < 40;
  pinned = atEnd || (pinned && scroller.scrollTop >= lastTop);
  lastTop = scroller.scrollTop;
};
const keepToEnd = new ResizeObserver(() => pinned && (scroller.scrollTop = scroller.scrollHeight));
for (const node of [log, byId("changes"), scroller]) keepToEnd.observe(node);
