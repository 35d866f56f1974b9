// A model's words. The server renders and sanitises them; if it cannot, they stay plain text.
import { post } from "./api.js";
import { button, make, plain, sleep } from "./dom.js";

// The server's limits for one request.
const [MAX_CHARACTERS, MAX_TEXTS] = [500_000, 1000];
// Each node whose text has changed since it was last drawn, with that text.
const stale = new Map();
let drawing = null;

function copyButton(label, text) {
  const copy = button("button.copy", label, async () => {
    // Only a secure page has `navigator.clipboard`, and a host on a LAN is often not one.
    const put = (event) => (
      event.clipboardData.setData("text/plain", text()),
      event.preventDefault()
    );
    document.addEventListener("copy", put);
    copy.textContent = document.execCommand("copy") ? "Copied" : "Could not copy";
    document.removeEventListener("copy", put);
    setTimeout(() => (copy.textContent = label), 1500);
  });
  return copy;
}

function draw(node, html) {
  const fresh = Object.assign(make("template"), { innerHTML: html }).content;
  for (const block of fresh.querySelectorAll("pre, table")) block.tabIndex = 0;
  for (const code of fresh.querySelectorAll("pre")) {
    const box = make(
      "div.code",
      copyButton("Copy code", () => code.textContent),
    );
    code.replaceWith(box);
    box.append(code);
  }
  // Blocks that have not changed stay, and with them a selection or the focus.
  const [old, blocks] = [node.matches(".said") ? [] : [...node.children], [...fresh.children]];
  let same = 0;
  while (old[same]?.isEqualNode(blocks[same] ?? null)) same++;
  if (!same) node.replaceChildren();
  for (const block of old.slice(same)) block.remove();
  node.append(...blocks.slice(same));
  node.classList.remove("said");
}

async function drawStale() {
  const batch = [];
  let room = MAX_CHARACTERS;
  for (const [node, text] of stale) {
    if (batch.length && (text.length > room || batch.length === MAX_TEXTS)) break;
    stale.delete(node);
    batch.push([node, plain(text)]);
    room -= text.length;
  }
  const rendered = await post("markdown", { texts: batch.map(([, text]) => text) }).catch(
    () => null,
  );
  for (const [at, [node, text]] of batch.entries()) {
    if (rendered) draw(node, rendered[at]);
    else Object.assign(node, { textContent: text }).classList.add("said");
  }
}

async function keepDrawing() {
  while (stale.size) {
    await drawStale();
    // A long answer costs the server more, so it is drawn less often.
    const [next] = stale.values();
    if (next) await sleep(Math.min(60 + next.length / 50, 1000));
  }
  drawing = null;
}

// Resolves once every text given so far is drawn.
export const rendered = () => drawing;

// Returns the step, and a function that adds to its text.
export function speech() {
  let text = "";
  const body = make("div.markdown.said");
  const add = (more) => {
    text += more;
    if (body.matches(".said")) body.append(plain(more));
    stale.set(body, text);
    // The pause lets texts that are made together go in one request.
    drawing ??= sleep(30).then(keepDrawing);
  };
  const step = make(
    "div.step.assistant",
    body,
    copyButton("Copy", () => text),
  );
  return { step, add };
}
