// Signs the user in, draws the frame, and shows the page that the address names.

import { auditPage } from "./audit/page.js";
import { chatPage } from "./chat/page.js";
import { connectPlace } from "./integrations/link.js";
import { integrationsPage } from "./integrations/page.js";
import { api, hasCredential, session, setCredential } from "./lib/api.js";
import { fill, h } from "./lib/dom.js";
import { icon } from "./lib/icons.js";
import * as oidc from "./lib/oidc.js";
import { thisBrowser } from "./lib/storage.js";
import { abandonUnsaved, hasUnsaved } from "./lib/unsaved.js";
import { confirmed, iconButton, toast } from "./lib/widgets.js";
import { signInPage } from "./sign-in.js";
import { skillsPage } from "./skills/page.js";
import { timelinePage } from "./timeline/page.js";
import { userSkillsPage } from "./skills/users.js";
import { usagePage } from "./usage/page.js";

// A page is made from ({me, signal}) and gives {element, show(item, query)}. `signal` ends when it is left.
const PAGES = [
  { name: "chat", title: "Chat", make: chatPage },
  { name: "skills", title: "Skills", make: skillsPage },
  { name: "integrations", title: "Connections", make: integrationsPage },
  { name: "usage", title: "Usage", make: usagePage },
  { name: "audit", title: "Audit", make: auditPage, forAdmins: true },
  { name: "timeline", title: "Timeline", make: timelinePage, forAdmins: true },
  // A page `under` another has no link of its own in the bar.
  { name: "uploads", title: "Users' skills", make: userSkillsPage, forAdmins: true, under: "skills" },
];

const app = document.getElementById("app");

function place() {
  const [, name, item = "", query = ""] = /^#\/([a-z]*)\/?([^?]*)\??(.*)/.exec(location.hash) ?? [];
  try {
    return { name, item: decodeURIComponent(item), query: new URLSearchParams(query) };
  } catch {
    return { name, item: "", query: new URLSearchParams() };
  }
}

function switchTheme() {
  const system = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
  const next = (document.documentElement.dataset.theme || system) === "dark" ? "light" : "dark";
  document.documentElement.dataset.theme = next === system ? "" : next;
  thisBrowser.set("theme", next === system ? null : next);
}

function signOut() {
  setCredential(null);
  abandonUnsaved();
  location.replace(location.pathname); // Reloading the page drops all secrets and drafts.
}

async function askAndSignOut() {
  const text = "A message that you have not sent will be lost.";
  if (!hasUnsaved() || (await confirmed("Sign out?", text, "Sign out"))) signOut();
}

function frame(me) {
  const pages = PAGES.filter((page) => me.admin || !page.forAdmins);
  const linked = pages.filter((page) => !page.under);
  const links = linked.map(({ name, title }) => h("a", { href: `#/${name}` }, icon(name), h("span", title)));
  const main = h("main", { tabindex: -1 });
  let open = null;

  function route(event) {
    const { name, item, query } = place();
    // From another page, the link to the chat leads back to the one that was left.
    if (name === "chat") links[0].href = "#/chat";
    else if (open?.page === pages[0]) links[0].href = /#\/chat[^?]*/.exec(event.oldURL)?.[0] ?? "#/chat";
    if (!me.admin && PAGES.some((each) => each.name === name && each.forAdmins)) {
      toast("Only admins can open that page.", "warn");
    }
    const page = pages.find((each) => each.name === name) ?? pages[0];
    for (const box of document.querySelectorAll("dialog")) box.dispatchEvent(new Event("cancel"));
    if (open?.page !== page) {
      open?.leaving.abort();
      const leaving = new AbortController();
      open = { page, leaving, ...page.make({ me, signal: leaving.signal }) };
      fill(main, open.element);
      const current = page.under ?? page.name;
      links.forEach((link, index) => (link.ariaCurrent = linked[index].name === current ? "page" : null));
      document.title = `${page.title} · Skillberth`;
    }
    open.show(page.name === name ? item : "", query);
  }

  // The pages stay loaded during a new sign-in, so that an expired token loses nothing that the user has
  // typed.
  function signInAgain() {
    if (app.hidden) return;
    const behind = document.querySelectorAll("#app, dialog");
    const again = (next) => {
      if (next.user !== me.user) {
        abandonUnsaved(); // Another user must not be able to stay on this one's page.
        return location.reload();
      }
      cover.close();
      cover.remove();
      for (const element of behind) element.hidden = false;
    };
    const message = "Your sign-in has ended. Sign in again to go on.";
    const onkeydown = (event) => event.key === "Escape" && event.preventDefault();
    const cover = h(
      "dialog.cover",
      { onkeydown, onclose: () => app.hidden && signOut() },
      signInPage(message, again),
    );
    for (const element of behind) element.hidden = true;
    document.body.appendChild(cover).showModal();
  }

  addEventListener("hashchange", route);
  session.addEventListener("expired", signInAgain);
  queueMicrotask(route);
  return h(
    "div.shell",
    h("button.button.skip", { onclick: () => main.focus() }, "Skip to content"),
    h(
      "header.bar",
      h(
        "a.brand",
        { href: "#/chat" },
        h("img", { src: "console/logo.svg", alt: "" }),
        h("span", "Skillberth"),
      ),
      h("nav", { "aria-label": "Pages" }, links),
      h("span.who", { title: me.user }, me.name),
      iconButton("theme", "Switch between light and dark", switchTheme),
      iconButton("leave", "Sign out", askAndSignOut),
    ),
    main,
  );
}

async function start() {
  const enter = (me) => fill(app, frame(me));
  const wanted = connectPlace(location.href);
  if (wanted) history.replaceState(null, "", location.pathname + wanted);
  try {
    const credential = await oidc.finish();
    if (credential) setCredential(credential);
    if (hasCredential()) enter(await api.get("me"));
    else fill(app, signInPage(null, enter));
  } catch (error) {
    const refused = error.status === 403;
    if (refused) setCredential(null);
    fill(app, signInPage(error.message, enter, { refused }));
  }
}

document.documentElement.dataset.theme = thisBrowser.get("theme") ?? "";
start();
