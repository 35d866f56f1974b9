// What is typed, attached and chosen but not yet sent. Each chat's is kept in this tab.
import { button, byId, plural, reporting } from "./dom.js";

let [key, images] = ["", []];
const keyOf = (sessionId) => `remit-draft:${sessionId ?? ""}`;

export const current = () => ({
  message: byId("message").value,
  images,
  profile: byId("profile").value || null,
});

export function save() {
  try {
    sessionStorage.setItem(key, JSON.stringify(current()));
  } catch {
    // A tab's storage holds a few megabytes, which images can exceed.
    sessionStorage.setItem(key, JSON.stringify({ ...current(), images: [] }));
  }
}

// Shows a chat's draft, and returns the profile that was chosen with it, if any.
export function restore(sessionId) {
  key = keyOf(sessionId);
  const draft = JSON.parse(sessionStorage.getItem(key)) ?? {};
  byId("message").value = draft.message ?? "";
  attach(draft.images ?? []);
  return draft.profile;
}

// The server has the message. What was typed since then moves to the session that it went to.
export function sent(from, to, { message, profile }) {
  sessionStorage.setItem(keyOf(from), JSON.stringify({ profile }));
  if (key !== keyOf(from)) return;
  key = keyOf(to);
  if (byId("message").value.startsWith(message))
    byId("message").value = byId("message").value.slice(message.length);
  attach([]);
  save();
}

export const discard = (sessionId) => sessionStorage.removeItem(keyOf(sessionId));

function attach(chosen) {
  images = chosen;
  const remove = () => (attach([]), save(), byId("attach").focus());
  byId("attached").replaceChildren(
    images.length ? button("button", `Remove ${plural(images.length, "image")}`, remove) : "",
  );
}

function readImage(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve({ data: reader.result.split(",")[1], media_type: file.type });
    reader.onerror = () => reject(reader.error);
    reader.readAsDataURL(file);
  });
}

byId("message").oninput = save;
byId("attach").onclick = () => byId("images").click();
byId("images").onchange = reporting(async () => {
  attach([...images, ...(await Promise.all([...byId("images").files].map(readImage)))]);
  byId("images").value = "";
  save();
});
