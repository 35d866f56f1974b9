// Whatever a model, a tool or a profile wrote reaches the page as a text node. The one exception
// is the HTML that the server makes from Markdown, in markdown.js.

export const byId = (id) => document.getElementById(id);
export const count = (number) => number.toLocaleString("en");
export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;
export const when = (seconds) => new Date(seconds * 1000).toLocaleString();
export const sleep = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

// Direction marks could make a command read as another, so they are spelt out.
export const plain = (text) =>
  text.replace(/[\u202a-\u202e\u2066-\u2069]/g, (mark) => `\\u${mark.charCodeAt(0).toString(16)}`);

// `description` is a tag and its classes, such as "div.step.user". Falsy children are left out.
export function make(description, ...children) {
  const [tag, ...classes] = description.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes);
  for (const child of children)
    if (child) node.append(typeof child === "string" ? plain(child) : child);
  // It may scroll, which a keyboard can do only to what has the focus.
  if (tag === "pre") node.tabIndex = 0;
  return node;
}

export const link = (href, ...children) => Object.assign(make("a", ...children), { href });

export const button = (description, label, action) =>
  Object.assign(make(description, label), { type: "button", onclick: reporting(action) });

// Wraps an action, so that its failure is shown with a way to try it again.
export function reporting(action) {
  return async function attempt(...given) {
    byId("problem").replaceChildren();
    try {
      await action(...given);
    } catch (error) {
      if (error.name === "AbortError") return;
      const retry = button("button", "Retry", () => attempt(...given));
      byId("problem").replaceChildren(make("span.problem", error.message), retry);
      if (document.activeElement === document.body) retry.focus();
    }
  };
}

export function focus(node) {
  if (node.tabIndex < 0) node.tabIndex = -1;
  node.focus({ preventScroll: true });
}

// On a touch screen, focus in a field raises a keyboard over half of the page.
export const hasKeyboard = () => !matchMedia("(pointer: coarse)").matches;

// Changes the address without adding a step to Back.
export const replaceAddress = (address) => history.replaceState(null, "", address);
