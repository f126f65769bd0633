// Request secrets. They live in a Map in this page's memory, and go nowhere but into a run's context.

import { fill, h } from "../lib/dom.js";
import { button, field, formDialog, iconButton, secretInput, variableInput } from "../lib/widgets.js";

export async function askForSecret(secrets, suggested = "") {
  const name = variableInput({ value: suggested });
  const value = secretInput({ required: true });
  const hint =
    "A skill that declares it gets it with each message that starts with /skill, and while it is " +
    "under Active skills. Reloading forgets it.";
  const submit = () => {
    const text = value.value.trim();
    if (!text) throw new Error("Give the secret a value.");
    // A value of several lines, such as a key file, is not trimmed.
    secrets.set(name.value.trim(), text.includes("\n") ? value.value : text);
  };
  const content = [field("Name", name), field("Value", value, hint)];
  const asked = formDialog("Add a secret", content, { action: "Add", submit });
  if (suggested) value.focus();
  await asked;
}

export function secretList(secrets, changed) {
  const list = h("ul.rows");
  const forget = (name) => () => {
    secrets.delete(name);
    changed();
  };
  const row = (name) => h("li", h("code.clip", name), iconButton("close", `Forget ${name}`, forget(name)));
  const add = button("Add a secret", () => askForSecret(secrets).then(changed), {
    style: "link",
    symbol: "plus",
  });
  return {
    element: h(
      "div",
      list,
      h("p.hint", "They are never stored, and go only to a skill that is active or named with a slash."),
      add,
    ),
    draw: () => fill(list, [...secrets.keys()].map(row)),
  };
}
