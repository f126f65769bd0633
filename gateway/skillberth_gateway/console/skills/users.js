// For admins: every user's own skills, which they can read, switch off and delete.

import { api, deleteIfThere, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { badge, button, confirmed, empty, note, searchBox, toast } from "../lib/widgets.js";
import { contentSections, overview, section } from "./detail.js";
import { findingList, findingsBadge } from "./findings.js";
import { listAndDetail } from "./layout.js";
import { switchControl } from "./switch.js";

const whose = ({ name, owner }) => `${name} of ${owner}`;

function stateBadge(skill) {
  if (skill.blocked) return badge("Blocked", "bad");
  if (!skill.globally_enabled) return badge("Switched off by an admin", "warn");
  if (!skill.ready) return badge(skill.reason, "bad");
  return !skill.enabled && badge("Switched off by its owner");
}

function adminSwitch(skill, changed) {
  const text =
    "It leaves their chats and running sandboxes at once, and they can neither switch it on nor delete it. " +
    "They can still upload it under another name. To prevent that, create a SkillBlock.";
  async function toggle() {
    const enabled = !skill.globally_enabled;
    if (!enabled && !(await confirmed(`Switch off ${whose(skill)}?`, text, "Switch off"))) return;
    changed(await api.put(path`user-skills/${skill.resource}`, { enabled }));
  }
  return switchControl(`Allow ${whose(skill)}`, skill.globally_enabled, toggle);
}

async function userSkillDetail(resource, { signal, deleted }) {
  const skill = await api.get(path`user-skills/${resource}`, { signal });
  async function remove() {
    const submit = () => deleteIfThere(path`user-skills/${resource}`);
    const text = "Its history is deleted too. Its owner can upload it again.";
    if (!(await confirmed(`Delete ${whose(skill)}?`, text, "Delete", submit))) return;
    toast(`${whose(skill)} is deleted.`);
    await deleted();
  }
  return h(
    "article.skill.stack",
    { "aria-label": whose(skill) },
    h("div.actions", h("h2", skill.name), badge(skill.owner), stateBadge(skill)),
    h("p", skill.description),
    !skill.ready && skill.message && note("warn", skill.message),
    skill.editable && h("div.actions", button("Delete", remove, { symbol: "trash" })),
    overview(skill),
    section("Findings", skill.findings.length ? findingList(skill.findings) : h("p.hint", "No findings.")),
    contentSections(skill),
  );
}

const summary = (skill) => [
  h("span.actions", h("b.clip", skill.name), stateBadge(skill), findingsBadge(skill)),
  h("span.clamp", `${skill.owner}: ${skill.description}`),
];

export function userSkillsPage({ signal }) {
  const search = searchBox("Search by user or skill", () => layout.narrow());

  function matching(skills) {
    const words = search.querySelector("input").value.toLowerCase().split(/\s+/);
    return skills.filter(({ owner, name, description }) =>
      words.every((word) => `${owner} ${name} ${description}`.toLowerCase().includes(word)),
    );
  }

  function deleted() {
    location.hash = "#/uploads";
    return layout.refresh();
  }

  const layout = listAndDetail({
    route: "user-skills",
    page: "uploads",
    signal,
    idOf: (skill) => skill.resource,
    listLabel: "Users' skills",
    backLabel: "All users' skills",
    heading: (tally) => [h("div.actions", h("h1", "Users' skills"), tally), h("div.actions", search)],
    summary,
    control: adminSwitch,
    detail: (resource) =>
      resource ? userSkillDetail(resource, { signal, deleted }) : empty("skills", "Choose a skill"),
    matching,
    nothing: (skills) => empty("skills", skills.length ? "No skill matches" : "No user has a skill yet"),
  });
  return { element: layout.element, show: layout.show };
}
