// Draws a transcript. Only what has changed is drawn again, so selections and open tool calls stay.

import { connectPlace } from "../integrations/link.js";
import { fill, h } from "../lib/dom.js";
import { icon } from "../lib/icons.js";
import { markdown, verbatim } from "../lib/markdown.js";
import { badge, button, note } from "../lib/widgets.js";
import { USER_DATA } from "./files.js";
import { questionCard, questionsOf } from "./questions.js";
import { textOf } from "./transcript.js";

// A tool call's heading shows the first of these arguments that it has.
const MAIN_ARGUMENTS = ["command", "path", "url", "skill", "query", "pattern", "description", "name"];
const COLOUR_CODES = /\x1b\[[\d;]*[mK]/g;

function unescaped(target) {
  try {
    return decodeURIComponent(target);
  } catch {
    return target; // A name such as 100%.csv was never escaped.
  }
}

function toolCall({ name, args }) {
  const main = MAIN_ARGUMENTS.map((key) => args[key]).find((value) => typeof value === "string") ?? "";
  const [state, output, notice] = [h("span.outcome"), h("div"), h("div.notice")];
  const given = Object.entries(args).map(([key, value]) => [
    h("small", key),
    h("pre", typeof value === "string" ? value : JSON.stringify(value, null, 2)),
  ]);
  const summary = h("summary", icon("tool"), h("b", name), h("code", main.slice(0, 200)), state);
  const element = h("details.tool", summary, h("div.exchange", given, output));
  let drawn;
  return {
    element,
    notice,
    update(result, running) {
      const outcome = result ? (result.status ?? "success") : running;
      if (outcome === drawn) return;
      drawn = outcome;
      element.hidden = name === "ask_user" && outcome === "success"; // The question's card follows.
      if (result) fill(state, outcome === "error" ? badge("Failed", "bad") : badge("Done", "good"));
      else fill(state, running ? [h("span.spinner"), "Running"] : badge("Interrupted", "warn"));
      const told = result?.additional_kwargs?.skillberth_notice;
      fill(notice, told && note("warn", told));
      fill(
        output,
        result && [h("small", "result"), h("pre", { tabindex: 0 }, textOf(result).replace(COLOUR_CODES, ""))],
      );
    },
  };
}

export function messageList({ download, answer }) {
  const element = h("div.messages", { role: "log", "aria-label": "Messages" });
  let views = new Map();

  function ownLink(target, label) {
    const path = unescaped(target.replace(/^sandbox:/, ""));
    if (path.startsWith(USER_DATA))
      return button(label, () => download(path), { style: "link", title: path });
    const place = connectPlace(target); // Such a link opens in this tab, where the user is signed in.
    return place && h("a", { href: place }, label);
  }

  function updated(message, known) {
    const view = known ?? { element: h(`article.message.${message.type}`), prose: h("div.prose"), calls: [] };
    if (!known) view.element.append(view.prose);
    const questions = questionsOf(message);
    if (questions && !view.card) view.element.append((view.card = questionCard(questions, answer)).element);
    const text = questions ? "" : textOf(message);
    if (view.text !== text) fill(view.prose, message.type === "ai" ? markdown(text, ownLink) : verbatim(text));
    view.text = text;
    for (const call of (message.tool_calls ?? []).slice(view.calls.length)) {
      view.calls.push({ id: call.id, ...toolCall(call) });
      view.element.append(view.calls.at(-1).element, view.calls.at(-1).notice);
    }
    return view;
  }

  function draw({ messages, results }, running) {
    const before = views;
    views = new Map([...messages].map(([id, message]) => [id, updated(message, before.get(id))]));
    for (const [id, view] of before) if (!views.has(id)) view.element.remove();
    [...views.values()].forEach((view, index) => {
      if (element.children[index] !== view.element)
        element.insertBefore(view.element, element.children[index] ?? null);
      const isLast = index === views.size - 1;
      for (const call of view.calls) call.update(results.get(call.id), running && isLast);
      view.card?.setOpen(isLast && !running);
    });
    element.ariaBusy = String(running); // This makes screen readers wait for the whole reply.
  }

  return { element, draw };
}
