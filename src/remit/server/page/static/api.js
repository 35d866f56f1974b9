// Requests to the host. Every failure has a message in plain words.

const token = sessionStorage.getItem("remit-token");

export async function request(method, path, body, signal) {
  const headers = { Authorization: `Bearer ${token}`, "Content-Type": "application/json" };
  let answer;
  try {
    answer = await fetch(path, { method, headers, body: JSON.stringify(body), signal });
  } catch (error) {
    if (signal?.aborted) throw error;
    throw new Error("Cannot reach the server. Check that it is running, and that you are online.");
  }
  if (answer.ok) return answer;
  // A proxy's error is not in the host's shape.
  const problem = await answer.json().catch(() => null);
  const message =
    answer.status === 401
      ? "Your token is no longer valid. Sign out, and sign in again."
      : (problem?.error?.message ??
        `The server or its proxy failed, with status ${answer.status}.`);
  throw Object.assign(new Error(message), { status: answer.status });
}

export async function get(path, query = {}, signal = undefined) {
  const given = Object.entries(query).filter(([, value]) => value !== undefined && value !== "");
  const answer = await request("GET", `${path}?${new URLSearchParams(given)}`, undefined, signal);
  return answer.json();
}

export const post = async (path, body) => (await request("POST", path, body)).json();
export const sessionPath = (id) => `sessions/${encodeURIComponent(id)}`;
export const sessionAddress = (id) => `#/chat/${encodeURIComponent(id)}`;

let profiles;
// The host reads its profiles once, so the page does too.
export const servedProfiles = async () => (profiles ??= await get("profiles"));

// Yields server-sent events. A connection that breaks just ends them, and so does `signal`.
export async function* events(answer, signal) {
  const reader = answer.body.pipeThrough(new TextDecoderStream()).getReader();
  const close = () => reader.cancel().catch(() => {});
  signal.addEventListener("abort", close);
  try {
    for (let rest = "", read; !(read = await reader.read().catch(() => ({ done: true }))).done;) {
      const frames = (rest + read.value).split("\n\n");
      rest = frames.pop();
      for (const frame of frames) if (frame.startsWith("data: ")) yield JSON.parse(frame.slice(6));
    }
  } finally {
    signal.removeEventListener("abort", close);
    close();
  }
}
