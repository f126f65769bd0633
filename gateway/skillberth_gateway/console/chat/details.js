// The panel beside a chat: its active skills, secrets and files.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { button, iconButton, load } from "../lib/widgets.js";
import { fileList } from "./files.js";
import { secretList } from "./secrets.js";

/** `route()` gives the thread's route, or null while there is no thread. */
export function details({ route, secrets, secretsChanged, close, signal }) {
  const [skills, files, held] = [h("div"), h("div"), secretList(secrets, secretsChanged)];

  async function activeSkills() {
    const active = route() ? (await api.get(`${route()}/skill-context`, { signal })).skill_context : [];
    if (!active.length) return h("p.hint", "Skills that the agent reads stay active in this chat.");
    const row = ({ name, description }) =>
      h("li", h("a.clip", { href: path`#/skills/${name}`, title: description }, name));
    const clear = () => api.delete(`${route()}/skill-context`).then(refresh);
    return [
      h("ul.rows", active.map(row)),
      h("p.hint", "They can limit the agent's tools."),
      button("Clear active skills", clear, { style: "link", symbol: "close" }),
    ];
  }

  function refresh() {
    load(skills, activeSkills, { quietly: true });
    load(files, () => fileList(route(), signal), { quietly: true });
  }

  const section = (title, content) => h("section", { "aria-label": title }, h("h2.label", title), content);
  const element = h(
    "aside.details",
    { "aria-label": "About this chat" },
    h("div.drawer-close", iconButton("close", "Close", close)),
    section("Active skills", skills),
    section("Secrets", held.element),
    section("Files", files),
  );
  held.draw();
  return { element, refresh, drawSecrets: held.draw };
}
