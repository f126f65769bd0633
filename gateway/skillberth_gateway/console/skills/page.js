// The skills page: the list, its search, and the chosen skill.

import { path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { searchSkills } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { acceptDrops, badge, busy, button, empty, filePicker, searchBox } from "../lib/widgets.js";
import { uploadSkill, writeSkill } from "./changes.js";
import { kindBadge, skillDetail } from "./detail.js";
import { findingsBadge } from "./findings.js";
import { listAndDetail } from "./layout.js";
import { skillSwitch } from "./switch.js";

const FILTERS = {
  "All skills": () => true,
  Yours: (skill) => skill.category === "custom",
  "Switched off": (skill) => !skill.enabled,
  "With findings": (skill) => skill.finding_count > 0,
};

const summary = (skill) => [
  h(
    "span.actions",
    h("b.clip", skill.name),
    kindBadge(skill),
    findingsBadge(skill),
    skill.groups.length > 0 && badge(skill.groups.join(", ")),
    skill.blocked
      ? badge("Blocked", "bad")
      : !skill.ready && skill.globally_enabled && badge(skill.reason, "bad"),
  ),
  h("span.clamp", skill.description),
];

export function skillsPage({ me, signal }) {
  const search = searchBox("Search skills", () => layout.narrow());
  const filter = h(
    "select",
    { "aria-label": "Show", onchange: () => layout.narrow() },
    Object.keys(FILTERS).map((name) => h("option", name)),
  );
  const picker = filePicker(uploadAll, { multiple: true });
  const uploadButton = h(
    "button.button.primary",
    { onclick: () => picker.click() },
    icon("upload"),
    "Upload",
  );
  const write = () => writeSkill().then((name) => (name ? added(name) : layout.refresh()));
  const adding = [button("New", write, { symbol: "plus" }), uploadButton, picker];

  function detail(name) {
    const changed = ({ gone } = {}) => Promise.all([layout.refresh(), gone || layout.redrawDetail()]);
    if (name) return skillDetail(name, { me, signal, changed });
    const hint = "Or drop a .skill, .zip or SKILL.md file here to add your own. Only you will see it.";
    return empty("skills", "Choose a skill", me.user_uploads && h("p", hint));
  }

  async function added(name) {
    if (!name || signal.aborted) return;
    if (name === layout.selected()) layout.redrawDetail();
    location.hash = path`#/skills/${name}`;
    await layout.refresh();
  }

  function uploadAll(files) {
    busy(uploadButton, async () => {
      const names = [];
      for (const file of files) names.push(await uploadSkill(file, me.limits.upload_bytes));
      if (names.every(Boolean)) await added(names.at(-1));
      else await layout.refresh(); // Navigating instead would close the dialog that shows the refusal.
    });
  }

  const layout = listAndDetail({
    route: "skills",
    page: "skills",
    signal,
    idOf: (skill) => skill.name,
    listLabel: "Skills",
    backLabel: "All skills",
    heading: (tally) => [
      h("div.actions", h("h1", "Skills"), tally, h("span.grow"), me.user_uploads && adding),
      h("div.actions", search, filter),
      me.admin && h("a", { href: "#/uploads" }, "See all users' own skills"),
    ],
    summary,
    control: (skill, switched) => skillSwitch(skill, me, switched),
    detail,
    matching: (skills) =>
      searchSkills(skills.filter(FILTERS[filter.value]), search.querySelector("input").value),
    nothing: (skills) =>
      skills.length
        ? empty("search", "No skill matches", h("p", "Try other words, or show all skills."))
        : empty("skills", "No skills yet", me.user_uploads && h("p", "Upload one, or write your own.")),
  });
  if (me.user_uploads) acceptDrops(layout.element, uploadAll);
  return { element: layout.element, show: layout.show };
}
