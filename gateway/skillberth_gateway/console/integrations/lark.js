// The Lark card: the app, the sign-in and its scopes.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count, sentence } from "../lib/format.js";
import { badge, button, codes, confirmed, facts, field, note, toast } from "../lib/widgets.js";
import { askForApp, deviceFlow, LARK } from "./lark-flow.js";

const BRANDS = { feishu: "Feishu (feishu.cn)", lark: "Lark (larksuite.com)" };

function stateBadge({ status, reconnect }) {
  if (status === "authenticated") return badge("Connected", "good");
  if (reconnect) return badge("Reconnect needed", "warn");
  return ["unavailable", "error"].includes(status) ? badge("Not working", "bad") : badge("Not connected");
}

function appStep(status, changed) {
  const brand = h(
    "select",
    Object.entries(BRANDS).map(([value, name]) => h("option", { value }, name)),
  );
  brand.value = status.default_brand;
  const register = async () =>
    (await deviceFlow("config", "Create your Lark app", { brand: brand.value })) && changed();
  const existing = async () => (await askForApp(brand.value)) && changed();
  return [
    h("p", "First you need a Lark app of your own. The agent acts as you through it."),
    field("Your tenant is on", brand),
    h(
      "div.actions",
      button("Create an app", register, { style: "primary" }),
      button("Use an existing app", existing),
    ),
  ];
}

function scopeStep(status, wanted, signedIn, connected) {
  const tick = (checked, value) => h("input", { type: "checkbox", checked, value });
  // A domain that the gateway does not know is shown too, so that the refusal can be put right.
  const domains = [...new Set([...status.domains, ...wanted.domains])].map((name) =>
    tick(wanted.domains.includes(name), name),
  );
  const asksForSome = wanted.scopes.length + wanted.domains.length > 0;
  const recommend = tick(wanted.recommend || (!asksForSome && !signedIn));
  const scopes = h("textarea", { rows: 2, value: wanted.scopes.join(" "), spellcheck: "false" });
  async function start() {
    const chosen = domains.filter((box) => box.checked).map((box) => box.value);
    const body = { scope: scopes.value, domains: chosen, recommend: recommend.checked };
    if (await deviceFlow("auth", "Connect Lark", body)) await connected();
  }
  const action = signedIn ? "Add scopes" : status.auth.reconnect ? "Reconnect" : "Connect";
  const form = h(
    "div.stack",
    h(
      "fieldset",
      h("legend", "What the agent may reach"),
      h(
        "div.ticks",
        domains.map((box) => h("label", box, box.value)),
      ),
    ),
    h("label.tick", recommend, "Only what needs no admin's approval (of every area, if none is ticked)"),
    field("Other scopes", scopes, "Separated by spaces."),
    h("div.actions", button(action, start, { style: "primary" })),
  );
  return signedIn ? h("details", { open: wanted.linked }, h("summary", "Ask for more scopes"), form) : form;
}

function upkeep(status, me, signedIn, changed) {
  const removal = (route, title, text, action) => async () =>
    (await confirmed(title, text, action, () => api.delete(`${LARK}/${route}`))) && changed();
  const disconnect = removal("auth", "Disconnect Lark?", "Your sandboxes lose access at once.", "Disconnect");
  const forget = removal(
    "config",
    "Remove your app?",
    "Its secret and your sign-in are removed from Skillberth.",
    "Remove",
  );
  const reconnect = async () => (await deviceFlow("auth", "Connect Lark", {})) && changed();
  async function update() {
    toast((await api.post(`${LARK}/install`, undefined, { seconds: 300 })).message);
    await changed();
  }
  const hasOwnApp = status.app_source === "user" && status.app_configured;
  return h(
    "footer.actions",
    signedIn && button("Reconnect", reconnect),
    (signedIn || status.auth.reconnect) && button("Disconnect", disconnect),
    (hasOwnApp || status.auth.status === "error") && button("Remove app", forget),
    me.admin && button(status.installed ? "Update Lark's skills" : "Install Lark's skills", update),
  );
}

export function larkCard(status, { me, wanted, changed, connected }) {
  const { auth } = status;
  const signedIn = ["authenticated", "unavailable"].includes(auth.status);
  const owner = status.app_source === "organisation" ? "Your organisation's" : "Your own";
  const asked = [...wanted.scopes, ...wanted.domains];
  const newer =
    status.version && status.latest_available_version !== status.version && status.latest_available_version;
  return h(
    "section.card.stack",
    { "aria-label": "Lark" },
    h("div.actions", h("h2", "Lark"), stateBadge(auth)),
    h("p.hint", "Lets the agent use your messages, documents and calendar in Lark or Feishu."),
    wanted.linked &&
      note(
        "accent",
        "A link asks you to connect Lark",
        asked.length ? [" with ", codes(asked)] : "",
        ". Go on only if you expected it.",
      ),
    (auth.reconnect || ["unavailable", "error"].includes(auth.status)) &&
      note("warn", sentence(auth.message)),
    !status.sandbox_runtime_ready && note("warn", `lark-cli is not ready: ${status.sandbox_runtime_detail}`),
    status.sandbox_runtime_mode === "init-container" &&
      note("warn", "Code in your sandboxes can read your access token."),
    status.runtime_version_mismatch &&
      note("warn", `The skills are ${status.version}, and lark-cli is ${status.cli.version}.`),
    facts([
      ["Account", auth.user],
      ["App", status.app_configured && [`${owner} `, h("code", status.app_id)]],
      ["Scopes", auth.scopes?.length > 0 && codes(auth.scopes)],
      [
        "Skills",
        [count(status.skills_installed, "skill"), status.version, me.admin && newer && `${newer} is out`]
          .filter(Boolean)
          .join(" · "),
      ],
    ]),
    status.app_configured ? scopeStep(status, wanted, signedIn, connected) : appStep(status, changed),
    upkeep(status, me, signedIn, changed),
  );
}
