// The pieces that every page shares.

import { fill, h } from "./dom.js";
import { wasAborted } from "./http.js";
import { icon } from "./icons.js";

export const badge = (text, tone = "plain") => h(`span.badge.${tone}`, text);

export const codes = (texts) =>
  h(
    "span.codes",
    texts.map((text) => h("code", text)),
  );

/** The gateway's messages put commands between backticks. */
const withCode = (part) =>
  typeof part === "string"
    ? part.split(/`([^`]+)`/).map((text, at) => (at % 2 ? h("code", text) : text))
    : part;

export const note = (tone, ...content) =>
  h(`div.note.${tone}`, { role: tone === "bad" ? "alert" : null }, content.map(withCode));

export const loading = (text = "Loading…") => h("div.state", { role: "status" }, h("span.spinner"), text);

export const empty = (symbol, title, ...more) =>
  h("div.state", h("span.emblem", icon(symbol)), h("h2", title), more);

export const field = (label, control, hint) =>
  h("div.field", h("label", h("span", label), control), hint && h("small", hint));

/** A list of [term, value]. Those without a value are left out. */
export const facts = (pairs) =>
  h(
    "dl.facts",
    pairs.filter(([, value]) => value).map(([term, value]) => [h("dt", term), h("dd", value)]),
  );

export const searchBox = (label, oninput) =>
  h(
    "div.search",
    icon("search"),
    h("input", { type: "search", "aria-label": label, placeholder: label, oninput }),
  );

/**
 * A field for a secret. A password field would be saved by browsers, and would drop a key file's line breaks.
 */
export const secretInput = (attributes) =>
  h("textarea.masked", {
    rows: 1,
    autocomplete: "off",
    autocapitalize: "off",
    spellcheck: "false",
    onkeydown: submitOneLine,
    ...attributes,
  });

function submitOneLine(event) {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing || event.target.rows > 1) return;
  event.preventDefault();
  event.target.form.requestSubmit();
}

/** A field for the name of an environment variable. */
export const variableInput = (attributes) =>
  h("input", {
    required: true,
    pattern: "\\s*[A-Za-z_][A-Za-z0-9_]{0,127}\\s*",
    title: "Letters, digits and underscores, such as TIDE_API_KEY",
    autocomplete: "off",
    spellcheck: "false",
    ...attributes,
  });

export function toast(text, tone = "plain") {
  const shown = h(`div.toast.${tone}`, { onclick: () => shown.remove() }, text);
  document.getElementById("toasts").append(shown);
  setTimeout(() => shown.remove(), tone === "plain" ? 4000 : 12_000);
}

export const explained = ({ message, mayHaveRun }) =>
  mayHaveRun ? `This may or may not have gone through. ${message}` : message;

export function report(error) {
  if (!wasAborted(error)) toast(explained(error), "bad");
}

/** Ignores clicks while `action` runs. The control is not disabled, because it would lose the focus. */
export async function busy(control, action, onError = report) {
  if (control.hasAttribute("aria-busy")) return;
  control.setAttribute("aria-busy", "true");
  try {
    await action();
  } catch (error) {
    onError(error);
  } finally {
    control.removeAttribute("aria-busy");
  }
}

export function button(label, action, { style = "plain", symbol, ...attributes } = {}) {
  const onclick = () => busy(control, action);
  const control = h(
    `button.button.${style}`,
    { type: "button", onclick, ...attributes },
    symbol && icon(symbol),
    label,
  );
  return control;
}

export const iconButton = (symbol, label, action) =>
  button(null, action, { style: "bare", symbol, "aria-label": label, title: label });

const latestLoad = new WeakMap();

/** Fills `place` with what `build` gives, showing the wait and any failure. A later load wins. */
export async function load(place, build, { quietly = false } = {}) {
  const turn = Symbol();
  latestLoad.set(place, turn);
  if (!quietly) fill(place, loading());
  let content;
  try {
    content = await build();
  } catch (error) {
    if (wasAborted(error)) return;
    const retry = button("Try again", () => load(place, build));
    content = empty("alert", "That did not load", h("p", { role: "alert" }, error.message), retry);
  }
  if (latestLoad.get(place) === turn) fill(place, content);
}

/** Draws `step` items at a time into `list`, so that thousands cost no more than a few. */
export function paged(list, items, draw, step = 50) {
  let drawn = 0;
  const extend = () => {
    const added = items.slice(drawn, (drawn += step)).map(draw);
    list.append(...added);
    more.textContent = `Show more (${(items.length - drawn).toLocaleString("en")} left)`;
    more.hidden = drawn >= items.length;
    return added[0];
  };
  const more = button("", () => extend().querySelector("a, button")?.focus(), { style: "more" });
  extend();
  return more;
}

/** A modal dialog, already open. `mayClose` can hold it open. */
export function dialog(title, content, { style = "plain", mayClose = () => true } = {}) {
  const leave = async (event) => {
    event?.preventDefault();
    // A closed dialog stays in the page for a moment, and has nothing left to ask about.
    if (box.open && (await mayClose())) box.close();
  };
  // Browsers let a page refuse only the first `cancel` event, so Escape is handled before it causes one.
  const onkeydown = (event) => event.key === "Escape" && !event.isComposing && leave(event);
  const box = h(
    `dialog.${style}`,
    { "aria-label": title, onkeydown, oncancel: leave, onclose: () => box.remove() },
    h("header", h("h2", title), iconButton("close", "Close", leave)),
    content,
  );
  document.body.append(box);
  box.showModal();
  return box;
}

/**
 * Resolves to whether `submit` went through. A failure is shown in the dialog, and what was typed stays.
 * It cannot be closed while `submit` runs, because that would not stop the request.
 */
export function formDialog(title, content, { action, submit, danger, explain, style, mayClose }) {
  return new Promise((resolve) => {
    const problem = h("div");
    const go = h(`button.button.${danger ? "danger" : "primary"}`, action);
    const onsubmit = (event) => {
      event.preventDefault();
      const attempt = async () => {
        fill(problem);
        await submit?.();
        resolve(true);
        box.close();
      };
      busy(go, attempt, (error) => {
        fill(problem, explain?.(error) ?? note("bad", explained(error))).scrollIntoView({ block: "center" });
      });
    };
    const cancel = button("Cancel", () => box.dispatchEvent(new Event("cancel")));
    const form = h("form.stack", { onsubmit }, content, problem, h("div.actions.end", cancel, go));
    const isFree = () => !go.hasAttribute("aria-busy") && (mayClose?.() ?? true);
    const box = dialog(title, form, { style, mayClose: isFree });
    (form.querySelector("input, textarea") ?? cancel).focus();
    box.addEventListener("close", () => resolve(false));
  });
}

export const confirmed = (title, text, action, submit) =>
  formDialog(title, h("p", text), { action, submit, danger: true });

/** Calls `take` with the files that are dropped on `element`. */
export function acceptDrops(element, take) {
  const hasFiles = (event) => event.dataTransfer.types.includes("Files");
  element.addEventListener("dragover", (event) => hasFiles(event) && event.preventDefault());
  element.addEventListener("drop", (event) => {
    if (!hasFiles(event)) return;
    event.preventDefault();
    if ([...event.dataTransfer.items].some((item) => item.webkitGetAsEntry()?.isDirectory)) {
      toast("A folder cannot be uploaded. Zip it first.", "bad");
    } else take([...event.dataTransfer.files]);
  });
}

export function filePicker(take, attributes) {
  const onchange = ({ target }) => {
    const files = [...target.files];
    target.value = ""; // This lets the same file be chosen again.
    if (files.length) take(files);
  };
  return h("input", { type: "file", hidden: true, onchange, ...attributes });
}
