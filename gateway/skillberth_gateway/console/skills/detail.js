// Shows one skill and its findings. For the user's own skills it also shows the text and the history.

import { api, deleteIfThere, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { shortDigest, size, when } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { badge, button, codes, confirmed, facts, formDialog, note, paged, toast } from "../lib/widgets.js";
import { editSkill, HIDES_SHARED } from "./changes.js";
import { findingList, refusal } from "./findings.js";
import { needList } from "./needs.js";
import { switchForEveryone } from "./switch.js";

const KINDS = { public: "Public", custom: "Yours", integrations: "Integration", legacy: "Legacy" };

export const kindBadge = ({ category }) =>
  badge(KINDS[category] ?? category, category === "custom" ? "accent" : "plain");

export const section = (title, ...content) =>
  h("section", { "aria-label": title }, h("h3.label", title), content);

export function overview(skill) {
  const secrets = skill.required_secrets.map(({ name, optional }) =>
    optional ? `${name} (optional)` : name,
  );
  const tools = skill.allowed_tools;
  return facts([
    ["Tools", tools ? (tools.length ? codes(tools) : "Only the built-in readers") : "Not limited"],
    ["Secrets", secrets.length ? codes(secrets) : "None declared"],
    ["Groups", skill.groups.length > 0 && codes(skill.groups)],
    ["Provider", skill.provider],
    ["Licence", skill.license],
    ["Path", skill.path && h("code", skill.path)],
    ["Digest", skill.digest && h("code", { title: skill.digest }, shortDigest(skill.digest))],
  ]);
}

export function contentSections({ content, files }) {
  const list = h("ul.rows");
  const row = (file) => h("li", h("code.clip", file.path), h("small", size(file.size)));
  return [
    section("SKILL.md", h("pre", { tabindex: 0 }, content)),
    section("Files", list, paged(list, files, row, 20)),
  ];
}

function historyList(skill, revisions, changed) {
  async function restore({ digest, admitted_at: time }) {
    const past = await api.get(path`skills/custom/${skill.name}/history/${digest}`);
    const content = [
      h("p", `All files of ${skill.name} go back to how they were on ${when(time)}:`),
      contentSections(past),
    ];
    const submit = () => api.post(path`skills/custom/${skill.name}/rollback`, { digest });
    const options = { action: "Restore", submit, explain: refusal, style: "wide" };
    if (await formDialog("Restore this version?", content, options)) toast(`${skill.name} is restored.`);
    await changed();
  }
  const newest = revisions.findLast((revision) => revision.current);
  const row = (revision) =>
    h(
      "li",
      h("code", shortDigest(revision.digest)),
      h("span.grow", when(revision.admitted_at)),
      revision === newest && badge("Current", "good"),
      !revision.current &&
        skill.editable &&
        button("View and restore", () => restore(revision), { style: "link" }),
    );
  return [h("ul.rows", revisions.toReversed().map(row)), h("p.hint", "Only the last 10 versions are kept.")];
}

function ownActions(skill, me, changed) {
  async function remove() {
    const submit = () => deleteIfThere(path`skills/custom/${skill.name}`);
    const deleted = await confirmed(`Delete ${skill.name}?`, "Its history is deleted too.", "Delete", submit);
    if (!deleted) return changed(); // A try whose answer was lost may have deleted it.
    toast(`${skill.name} is deleted.`);
    location.hash = "#/skills";
    await changed({ gone: true });
  }
  async function edit() {
    const latest = await api.get(path`skills/custom/${skill.name}`);
    await editSkill(latest);
    await changed(); // Even a discarded edit may have met a change from elsewhere.
  }
  return [
    me.user_uploads && button("Edit", edit, { symbol: "edit" }),
    skill.globally_enabled && button("Delete", remove, { symbol: "trash" }),
  ];
}

function stateNote(skill) {
  if (skill.blocked) return note("warn", skill.blocked);
  if (skill.globally_enabled) return !skill.ready && note("warn", h("b", `${skill.reason}. `), skill.message);
  return skill.category === "custom" && note("warn", "An admin has switched it off.");
}

function adminSwitch(shared, changed, which = "") {
  const enabled = !shared.globally_enabled;
  const switchIt = async () => (await switchForEveryone(shared, enabled)) && changed();
  return button(`Switch ${which}${enabled ? "on" : "off"} for everyone`, switchIt);
}

export async function skillDetail(name, { me, signal, changed }) {
  // `skills/custom` is the list of the user's own skills, so one of that name is read from below it.
  const skill = await api.get(name === "custom" ? "skills/custom/custom" : path`skills/${name}`, { signal });
  const own = (rest) =>
    skill.category === "custom" && api.get(path`skills/custom/${name}` + rest, { signal });
  // A skill whose files cannot be read must still show, so that it can be deleted.
  const [source, past] = await Promise.all([
    Promise.resolve(own("")).catch((error) => ({ error })),
    own("/history"),
  ]);
  const left = skill.finding_count - skill.findings.length;
  return h(
    "article.skill.stack",
    { "aria-label": skill.name },
    h("div.actions", h("h2", skill.name), kindBadge(skill), !skill.enabled && badge("Off", "warn")),
    h("p", skill.description),
    stateNote(skill),
    skill.hides && note("warn", HIDES_SHARED),
    h(
      "div.actions",
      skill.enabled &&
        h("a.button.primary", { href: path`#/chat?skill=${name}` }, icon("chat"), "Use in a chat"),
      skill.editable && ownActions(skill, me, changed),
      me.admin && ["integrations", "legacy"].includes(skill.category) && adminSwitch(skill, changed),
      me.admin && skill.hides && adminSwitch(skill.hides, changed, "the shared one "),
    ),
    overview(skill),
    section("Needs", needList(skill, changed)),
    section(
      "Findings",
      skill.findings.length ? findingList(skill.findings) : h("p.hint", "No findings."),
      left > 0 && h("p.hint", `And ${left} more. skillberth check lists them all.`),
      skill.warnings.map((warning) => note("warn", warning)),
    ),
    past && section("History", historyList(skill, past.history, changed)),
    source.error && note("bad", source.error.message),
    source.files && contentSections(source),
  );
}
