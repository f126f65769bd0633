// One thread: loading it, sending a message, following the run and stopping it.

import { api, path } from "../lib/api.js";
import { isUnanswered, wasAborted } from "../lib/http.js";
import { inUsersWords } from "../lib/wording.js";
import { uploadOnce } from "./files.js";
import { throughRestart, untilAnswered } from "./restart.js";
import { eventsOfRun, STREAM_MODES } from "./stream.js";
import { textOf, Transcript } from "./transcript.js";

const TITLE_LENGTH = 60;
const WORKING = "Working…";
const LOST = "The connection is lost. Trying again…";
const STOPPED = { tone: "plain", text: "Stopped." };
const BUSY = {
  tone: "warn",
  text: "Not sent, because the agent was working on an earlier message. Send it again.",
};
const UNSURE = "Your message may or may not have arrived. If you send it again unchanged, it runs only once.";

// crypto.randomUUID is not used, because pages served over plain HTTP lack it.
const newId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");

const messageOf = (run) => run.kwargs.input.messages.at(-1);

/**
 * Fires "change" for anything visible, "created" once the thread exists, "step" when tools have answered,
 * and "settled" after a load or run. "approvals" and "missing_keys" say that those lists have changed.
 *
 * `draft` outlasts the view. A message that is on its way goes on when the user leaves, so the draft
 * holds this object as `sender` meanwhile, and a view that returns takes it over with `watch`.
 */
export class Conversation extends EventTarget {
  transcript = new Transcript();
  thread = null;
  activity = null; // what is going on, in words
  ending = null; // {tone, text}, if the last message or run did not end well
  preparations = new Map(); // the latest progress of each skill whose packages are being installed
  #draft;
  #latestRun = null;
  #runRoute = null;
  #sending = null;
  #signal;

  constructor(draft) {
    super();
    this.#draft = draft;
  }

  get route() {
    return this.thread && path`threads/${this.thread.thread_id}`;
  }

  /** Runs are followed until `signal` ends. */
  watch(signal) {
    this.#signal = signal;
  }

  async open(id) {
    const signal = this.#signal;
    const thread = await api.get(path`threads/${id}`, { signal });
    // A run may have been joined meanwhile, and the stored messages lack the reply that is arriving.
    if (this.#runRoute) return;
    this.#take(thread);
    const [last] = await api.get(`${this.route}/runs?limit=1`, { signal });
    this.#latestRun = last?.run_id;
    if (last?.status === "running") this.#follow(last);
    else if (this.thread.status === "busy") await this.#reload(); // The run ended between the two calls.
    if (last?.error) this.#failed(last.error);
    else if (last?.status === "interrupted") this.ending = STOPPED;
    this.#tell("change", "settled");
  }

  /** Shows a run that was begun elsewhere since this chat was last read, and joins it if it goes on. */
  async catchUp() {
    if (!this.thread || this.activity) return;
    const [last] = await api.get(`${this.route}/runs?limit=1`, { signal: this.#signal });
    if (this.activity || last?.run_id === this.#latestRun) return;
    if (!this.#draft.unconfirmed) this.ending = null;
    await this.open(this.thread.thread_id);
  }

  /** Resolves to whether the gateway took the message. */
  async send({ text, files }, agent) {
    const { signal } = (this.#sending = new AbortController());
    [this.#draft.sender, this.ending] = [this, null];
    let run = null;
    try {
      this.#doing(files.length ? "Uploading…" : "Sending…");
      if (!this.thread) {
        this.thread = await api.post("threads", { assistant_id: agent }, { signal });
        this.#tell("created");
      }
      run = await this.#deliver(text, files, agent, signal);
      this.#draft.unconfirmed = null;
      // The gateway's copy is shown, because it has masked any secret in it.
      this.transcript.add({ ...messageOf(run), type: "human" });
      await this.#name();
      this.#follow(run);
      if (signal.aborted) this.stop().catch((error) => this.#end("bad", `Not stopped. ${error.message}`));
    } catch (error) {
      await this.#explainUnsent(error);
    }
    this.#draft.sender = null;
    return Boolean(run);
  }

  async stop() {
    if (!this.#runRoute) return this.#sending?.abort();
    try {
      await api.post(`${this.#runRoute}/cancel`);
      this.ending = STOPPED;
      this.#tell("change");
    } catch (error) {
      if (error.status !== 409) throw error; // 409 means that the run has ended by itself.
    }
  }

  async rename(title) {
    this.thread = await api.patch(this.route, { metadata: { title } });
    this.#tell("change", "settled");
  }

  /**
   * Gives the message's run. A message whose answer was lost keeps its id, which is also the request's
   * idempotency key, so the gateway runs it once however often it arrives.
   */
  async #deliver(text, files, agent, signal) {
    const given = JSON.stringify([text, files.map((file) => [file.name, file.size, file.lastModified])]);
    if (this.#draft.unconfirmed?.given !== given) this.#draft.unconfirmed = null;
    const message = this.#draft.unconfirmed?.message ?? (await this.#withUploads(text, files, signal));
    const request = {
      assistant_id: agent,
      input: { messages: [message] },
      context: { secrets: Object.fromEntries(this.#draft.secrets) },
      stream_mode: STREAM_MODES,
    };
    const post = () =>
      api.post(`${this.route}/runs`, request, { headers: { "Idempotency-Key": message.id } });
    const attempt = () => throughRestart(post, (reason) => this.#doing(`${reason} Waiting…`), signal);
    return attempt().catch((error) => {
      if (!isUnanswered(error)) throw error;
      this.#draft.unconfirmed = { given, message };
      return attempt();
    });
  }

  async #withUploads(text, files, signal) {
    const stored = await uploadOnce(this.route, files, signal);
    const listed = stored.map((file) => `Attached: ${file.path}`).join("\n");
    return { id: newId(), type: "human", content: [text, listed].filter(Boolean).join("\n\n") };
  }

  async #explainUnsent(error) {
    // Another tab may have begun a run, which this one then joins.
    if (error.status === 409) await this.open(this.thread.thread_id).catch(() => {});
    // These answers are given before the gateway looks whether it has the message already.
    const saysNothing = isUnanswered(error) || [401, 503].includes(error.status);
    if (this.#draft.unconfirmed && saysNothing) this.#end("warn", `${UNSURE} ${error.message}`);
    else if (this.#runRoute) this.ending = BUSY;
    else if (error.status === 401)
      this.#end("warn", "Not sent, because your sign-in had ended. Send it again.");
    else if (!wasAborted(error)) this.#end("bad", `Not sent. ${error.message}`);
    this.#doing(this.#runRoute && WORKING);
  }

  async #follow(run) {
    if (this.#runRoute?.endsWith(run.run_id)) return;
    this.#latestRun = run.run_id;
    const signal = this.#signal;
    const lost = () => this.#doing(LOST);
    this.#runRoute = `${this.route}/runs/${run.run_id}`;
    this.#doing(WORKING);
    let failure = null;
    try {
      for await (const event of eventsOfRun(this.#runRoute, signal, lost)) {
        if (event.name === "error") failure = event.data;
        else if (event.name === "custom") this.#notice(event.data);
        else if (event.name === "updates") this.#stepEnded(event.data);
        this.transcript.apply(event);
        this.#doing(WORKING);
      }
      await untilAnswered(() => this.#reload(), signal, lost);
      if (failure) this.#failed(failure);
    } catch (error) {
      if (signal.aborted) return;
      this.#end("warn", `This chat can no longer be followed. ${error.message}`);
    }
    this.#runRoute = null;
    this.preparations.clear();
    this.#doing(null);
    this.#tell("settled");
  }

  #notice(data) {
    if (data.type === "preparing") this.preparations.set(data.skill, data);
    else this.#tell(data.type === "missing_keys" ? data.type : "approvals");
  }

  #stepEnded(updates) {
    for (const [skill, { done }] of this.preparations) if (done) this.preparations.delete(skill);
    if ("tools" in updates) this.#tell("step");
  }

  async #name() {
    if (this.thread.metadata.title) return;
    const [first] = this.transcript.messages.values();
    const title = [...textOf(first).trim().split("\n")[0]].slice(0, TITLE_LENGTH).join("");
    // A missing title is not worth an error, and the next message tries again.
    this.thread = await api
      .patch(this.route, { metadata: { title } }, { seconds: 5 })
      .catch(() => this.thread);
  }

  #failed({ error, message }) {
    const last = [...this.transcript.messages.values()].at(-1);
    const said = last?.type === "ai" && textOf(last).includes(message);
    if (error === "OverBudgetError") this.#end("warn", "Stopped, because your token budget was used up.");
    else this.#end("bad", said ? "The run failed." : `The run failed: ${inUsersWords(message)}`);
  }

  #end(tone, text) {
    this.ending = { tone, text };
    this.#tell("change");
  }

  async #reload() {
    this.#take(await api.get(this.route, { signal: this.#signal }));
  }

  #take(thread) {
    this.thread = thread;
    this.transcript.reset(thread.values?.messages);
  }

  #doing(activity) {
    this.activity = activity;
    this.#tell("change");
  }

  #tell(...names) {
    for (const name of names) this.dispatchEvent(new Event(name));
  }
}
