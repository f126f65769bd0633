// The chat page: the list of threads, and the open conversation.

import { api, hasCredential, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { guardUnsaved } from "../lib/unsaved.js";
import { report } from "../lib/widgets.js";
import { threadList } from "./threads.js";
import { conversationView } from "./view.js";

// Drafts are kept by thread id, with "" for a new chat. They stay in memory, because a draft holds secrets.
const drafts = new Map();
// The {draft, threads} on the screen. The user may have moved on by the time that a message has arrived.
let shown = null;

guardUnsaved(() => [...drafts.values()].some(({ text, files }) => text.trim() || files.length));

const listChanged = () => shown?.threads.refresh();

function created(id, draft) {
  drafts.set(id, draft);
  drafts.delete("");
  listChanged();
  if (shown?.draft !== draft) return;
  history.replaceState(null, "", path`#/chat/${id}`);
  shown.threads.mark(id);
}

export function chatPage({ me, signal }) {
  const threads = threadList(signal);
  const closeDrawers = () => (element.dataset.drawer = "");
  const sidebar = h(
    "aside.threads",
    { onclick: (event) => event.target.closest("a") && closeDrawers() },
    h("a.button", { href: "#/chat" }, icon("plus"), "New chat"),
    threads.element,
  );
  const stage = h("div.stage");
  const onkeydown = (event) => event.key === "Escape" && closeDrawers();
  const element = h("div.chat", { onkeydown }, sidebar, stage, h("div.scrim", { onclick: closeDrawers }));
  let skills = [];
  let view = null;
  let leaving = null;

  const keys = {
    stored: [],
    // Without this list the composer only asks for a secret that it need not, so a failure is not reported.
    refresh: () =>
      api.get("secrets", { signal }).then(
        ({ secrets }) => {
          keys.stored = secrets;
          view.onListsLoaded();
        },
        () => {},
      ),
  };

  function toggle(drawer) {
    element.dataset.drawer = element.dataset.drawer === drawer ? "" : drawer;
    element.querySelector(`.${drawer} :is(a, button)`).focus();
  }

  function show(id, query) {
    leaving?.abort();
    leaving = new AbortController();
    if (!drafts.has(id)) drafts.set(id, { text: "", files: [], secrets: new Map() });
    const draft = drafts.get(id);
    shown = { draft, threads };
    if (query.has("skill")) draft.text = `/${query.get("skill")} ${draft.text.replace(/^\/\S* ?/, "")}`;
    view = conversationView({
      id,
      me,
      draft,
      skills: () => skills,
      keys,
      signal: AbortSignal.any([signal, leaving.signal]),
      toggle,
      created,
      listChanged,
    });
    fill(stage, view.elements);
    threads.mark(id);
    view.focus();
  }

  api.get("skills", { signal }).then((listing) => {
    skills = listing.skills.filter((skill) => skill.enabled);
    view.onListsLoaded();
  }, report);
  keys.refresh();

  // Another tab or device may have used a chat while this one was out of sight or offline.
  function catchUp() {
    if (!hasCredential()) return;
    view.catchUp();
    threads.updateMarks();
  }

  for (const name of ["focus", "online"]) addEventListener(name, catchUp, { signal });
  signal.addEventListener("abort", () => (shown = null));
  return { element, show };
}
