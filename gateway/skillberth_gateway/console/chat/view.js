// One conversation on the screen: its heading, messages, composer and details.

import { deleteIfThere } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import {
  acceptDrops,
  confirmed,
  empty,
  field,
  formDialog,
  iconButton,
  load,
  note,
  toast,
} from "../lib/widgets.js";
import { approvalCards } from "./approvals.js";
import { composer } from "./composer.js";
import { Conversation } from "./conversation.js";
import { details } from "./details.js";
import { download } from "./files.js";
import { messageList } from "./messages.js";
import { missingKeys } from "./missing-keys.js";
import { preparingLines } from "./preparing.js";
import { titleOf } from "./threads.js";

const SUGGESTIONS = 4;
const NEAR_THE_END = 80; // pixels within which the view follows the reply

export function conversationView({ id, me, draft, skills, keys, signal, toggle, created, listChanged }) {
  const conversation = draft.sender ?? new Conversation(draft);
  conversation.watch(signal);
  const messages = messageList({ download: (file) => download(conversation.route, file), answer });
  const preparing = preparingLines();
  const [title, opening, status] = [h("h1.clip"), h("div.opening"), h("div.run-status", { role: "status" })];
  const outcome = h("div.run-status", { role: "status" });
  const column = h("div.column", opening, messages.element, preparing.element, status, outcome);
  const scroller = h("div.scroller", { tabindex: 0 }, column);
  const agent = h(
    "select",
    { "aria-label": "Agent" },
    me.agents.map((name) => h("option", name)),
  );
  const manage = h(
    "span.actions",
    iconButton("edit", "Rename chat", rename),
    iconButton("trash", "Delete chat", remove),
  );
  const input = composer({
    draft,
    skills,
    storedKeys: () => keys.stored,
    uploadBytes: me.limits.upload_bytes,
    agentChoice: me.agents.length > 1 && agent,
    send,
    stop: () => conversation.stop(),
    secretsChanged,
  });
  const close = () => toggle("details");
  const side = details({
    route: () => conversation.route,
    secrets: draft.secrets,
    secretsChanged,
    close,
    signal,
  });
  const threadId = () => conversation.thread?.thread_id;
  const approvals = approvalCards(threadId, signal);
  const missing = missingKeys({ threadId, secrets: draft.secrets, stored: keys.refresh, signal });
  let frame = null;
  let [lastActivity, lastEnding] = [null, null];

  function secretsChanged() {
    side.drawSecrets();
    missing.draw();
    input.refresh();
  }

  async function send() {
    if (id && !conversation.thread) return toast("Not sent, because this chat has not loaded.", "bad");
    const sent = { ...draft };
    if (await deliver(sent)) {
      draft.files = draft.files.filter((file) => !sent.files.includes(file));
      if (draft.text.startsWith(sent.text)) draft.text = draft.text.slice(sent.text.length);
      conversation.dispatchEvent(new Event("sent")); // Another view may show the draft by now.
    }
  }

  /** Sends an answer from a question's card, and leaves the draft as it is. */
  async function answer(text) {
    if (await deliver({ text, files: [] })) showDraft();
  }

  async function deliver(message) {
    const onCreated = () => created(conversation.thread.thread_id, draft);
    conversation.addEventListener("created", onCreated);
    const taken = await conversation.send(message, agent.value);
    conversation.removeEventListener("created", onCreated);
    if (taken) listChanged();
    else if (signal.aborted && conversation.ending) {
      toast(`In the chat that you left: ${conversation.ending.text}`, "bad");
    }
    return taken;
  }

  function showDraft() {
    input.write(draft.text);
    scroller.scrollTop = scroller.scrollHeight;
  }

  function rename() {
    const name = h("input", { value: titleOf(conversation.thread), required: true, maxlength: 200 });
    function submit() {
      if (!name.value.trim()) throw new Error("Give the chat a title.");
      return conversation.rename(name.value.trim());
    }
    return formDialog("Rename chat", field("Title", name), { action: "Rename", submit });
  }

  async function remove() {
    const text = "Its messages, its sandbox and the files in it are deleted for good.";
    if (!(await confirmed("Delete this chat?", text, "Delete", () => deleteIfThere(conversation.route))))
      return;
    draft.secrets.clear();
    [draft.text, draft.files] = ["", []];
    location.hash = "#/chat";
    listChanged();
  }

  function welcome() {
    const suggestion = ({ name, description }) =>
      h(
        "button.suggestion",
        { onclick: () => input.write(`/${name} ${draft.text.replace(/^\/\S* ?/, "")}`) },
        h("b.clip", `/${name}`),
        h("span.clamp", description),
      );
    const text = "The agent has your skills, and a sandbox of its own.";
    const offers = h("div.suggestions", skills().slice(0, SUGGESTIONS).map(suggestion));
    return empty("chat", "What shall we work on?", h("p", text), offers);
  }

  const isNearTheEnd = () =>
    scroller.scrollHeight - scroller.scrollTop - scroller.clientHeight < NEAR_THE_END;

  function draw() {
    frame = null;
    const { thread, transcript, activity, ending } = conversation;
    const following = !opening.hidden || isNearTheEnd();
    title.textContent = thread ? titleOf(thread) : id ? "Chat" : "New chat";
    manage.hidden = !thread;
    opening.hidden = transcript.messages.size > 0 || Boolean(activity);
    messages.draw(transcript, Boolean(activity));
    preparing.draw([...conversation.preparations.values()]);
    if (activity !== lastActivity) fill(status, activity && [h("span.spinner"), activity]);
    if (ending !== lastEnding) fill(outcome, ending && note(ending.tone, ending.text));
    [lastActivity, lastEnding] = [activity, ending];
    if (following && opening.hidden) scroller.scrollTop = scroller.scrollHeight;
  }

  function onListsLoaded() {
    if (!id) fill(opening, welcome());
    input.refresh();
  }

  async function open() {
    await conversation.open(id);
    choose(conversation.thread.metadata.assistant_id);
    return welcome();
  }

  /** The user did not ask for this, so a failure is not reported. */
  const catchUp = () => conversation.catchUp().catch(() => {});

  function choose(name) {
    if (me.agents.includes(name)) agent.value = name;
  }

  const on = (name, listener) => conversation.addEventListener(name, listener, { signal });
  on("change", () => {
    input.setWorking(Boolean(conversation.activity));
    frame ??= requestAnimationFrame(draw);
  });
  on("sent", showDraft);
  on("step", side.refresh);
  on("approvals", approvals.refresh);
  on("missing_keys", missing.refresh);
  on("settled", () => {
    approvals.refresh();
    missing.refresh();
    side.refresh();
    listChanged();
  });

  const noModel =
    "No model is configured, so the agent cannot answer. An admin sets the Helm value model.name.";
  const cards = [missing.element, approvals.element];
  const pane = h(
    "section.conversation",
    h(
      "header",
      h(
        "span.opens-threads",
        iconButton("list", "Show chats", () => toggle("threads")),
      ),
      title,
      manage,
      h("span.opens-details", iconButton("panel", "Show skills, secrets and files", close)),
    ),
    scroller,
    h("div.column.foot", !me.model_configured && note("warn", noModel), cards, input.element),
  );
  // A card above the message box takes room from the messages, and must not cover the last of them.
  let height = 0;
  new ResizeObserver(() => {
    scroller.scrollTop += Math.max(0, height - scroller.clientHeight);
    height = scroller.clientHeight;
  }).observe(scroller);
  acceptDrops(pane, input.attach);
  choose("lead_agent");
  if (id && !draft.sender) load(opening, open);
  else fill(opening, welcome());
  side.refresh();
  input.setWorking(Boolean(conversation.activity));
  draw();
  return { elements: [pane, side.element], onListsLoaded, catchUp, focus: () => input.write(draft.text) };
}
