// The controls that switch a skill on or off, for the user or for everyone.

import { api, path } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { busy, confirmed } from "../lib/widgets.js";

export function switchControl(label, isOn, toggle, whyDisabled = null) {
  const control = h("button.switch", {
    role: "switch",
    "aria-checked": String(isOn),
    "aria-label": label,
    title: whyDisabled,
    disabled: Boolean(whyDisabled),
    onclick: () => busy(control, toggle),
  });
  return control;
}

/** Resolves to the skill as it is afterwards, or null if the admin cancels. */
export async function switchForEveryone({ name }, enabled) {
  const text =
    "It leaves every user's chats and running sandboxes at once. " +
    "Users can still upload a copy as their own. To prevent that, create a SkillBlock.";
  if (!enabled && !(await confirmed(`Switch off ${name} for everyone?`, text, "Switch off"))) return null;
  return api.put(path`skills/${name}`, { enabled, scope: "shared" });
}

function whyUnswitchable(skill, me) {
  if (skill.blocked) return skill.blocked;
  if (skill.category === "public") return me.admin ? null : "Only an admin can switch a public skill";
  return skill.globally_enabled ? null : "An admin has switched it off";
}

export function skillSwitch(skill, me, changed) {
  async function toggle() {
    const enabled = !skill.enabled;
    const after = await (skill.category === "public"
      ? switchForEveryone(skill, enabled)
      : api.put(path`skills/${skill.name}`, { enabled, scope: "user" }));
    if (after) changed(after);
  }
  return switchControl(`Use ${skill.name}`, skill.enabled, toggle, whyUnswitchable(skill, me));
}
