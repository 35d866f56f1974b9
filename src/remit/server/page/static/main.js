// Shows the view that the address names: #/VIEW, or #/VIEW/ID, and perhaps ?QUERY.
import { showAudit } from "./audit.js";
import { showChat } from "./chat.js";
import { byId, reporting } from "./dom.js";
import { showProfiles } from "./profiles.js";
import { showSessions } from "./sessions.js";

const views = { profiles: showProfiles, chat: showChat, sessions: showSessions, audit: showAudit };
// Aborted when its view is left, so that a late answer draws nothing.
let visit;

async function route() {
  const [path, query] = location.hash.split("?");
  const [, named, id] = path.split("/");
  const view = Object.hasOwn(views, named) ? named : "profiles";
  for (const tab of document.querySelectorAll("nav a")) {
    tab.ariaCurrent = tab.dataset.view === view ? "page" : null;
    byId(tab.dataset.view).hidden = tab.dataset.view !== view;
  }
  document.title = "Remit";
  visit?.abort();
  visit = new AbortController();
  await views[view]({
    id: id && decodeURIComponent(id),
    query: new URLSearchParams(query),
    signal: visit.signal,
  });
}

byId("sign-out").onclick = () => {
  sessionStorage.clear();
  location.reload();
};
addEventListener("hashchange", reporting(route));
reporting(route)();
