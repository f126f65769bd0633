// The Lark card: the app, the sign-in and its scopes.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { button, codes, confirmed, facts, field, note, toast } from "../lib/widgets.js";
import { askForApp, LARK, larkFlow } from "./lark-flow.js";
import { scopeList, stateBadge, stateMessage } from "./state.js";

const BRANDS = { feishu: "Feishu (feishu.cn)", lark: "Lark (larksuite.com)" };

/** Only two plain releases can be compared. A branch, a commit or a missing answer says nothing. */
function isNewer(latest, installed) {
  const [one, other] = [latest, installed].map((version) => /^v?(\d+\.\d+\.\d+)$/.exec(version ?? "")?.[1]);
  return Boolean(one && other) && one.localeCompare(other, "en", { numeric: true }) > 0;
}

function appStep(status, changed) {
  const brand = h(
    "select",
    Object.entries(BRANDS).map(([value, name]) => h("option", { value }, name)),
  );
  brand.value = status.default_brand;
  const register = () => larkFlow("config", { brand: brand.value });
  const existing = () => askForApp(brand.value).then(changed);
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

function scopeStep(status, wanted, signedIn) {
  const tick = (checked, value) => h("input", { type: "checkbox", checked, value });
  // A domain that the gateway does not know is shown too, so that the refusal can be put right.
  const domains = [...new Set([...status.domains, ...wanted.domains])].map((name) =>
    tick(wanted.domains.includes(name), name),
  );
  const asksForSome = wanted.scopes.length + wanted.domains.length > 0;
  const recommend = tick(wanted.recommend || (!asksForSome && !signedIn));
  // In some areas every scope needs approval, so the default would silently drop the user's choice.
  if (!wanted.recommend)
    for (const box of domains) box.addEventListener("change", () => (recommend.checked = false));
  const scopes = h("textarea", { rows: 2, value: wanted.scopes.join(" "), spellcheck: "false" });
  async function start() {
    const chosen = domains.filter((box) => box.checked).map((box) => box.value);
    const body = { scope: scopes.value, domains: chosen, recommend: recommend.checked };
    if (signedIn && !chosen.length && !scopes.value.trim() && !recommend.checked) {
      throw new Error("Tick an area or name a scope first.");
    }
    await larkFlow("auth", body);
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
  return signedIn
    ? h("details", { open: Boolean(wanted.name) }, h("summary", "Ask for more scopes"), form)
    : form;
}

function footerActions(status, me, signedIn, changed) {
  const removal = (route, title, text, action) => () =>
    confirmed(title, text, action, () => api.delete(`${LARK}/${route}`)).then(changed);
  const disconnect = removal("auth", "Disconnect Lark?", "Your sandboxes lose access at once.", "Disconnect");
  const forget = removal(
    "config",
    "Remove your app?",
    "Its secret and your sign-in are removed from Skillberth.",
    "Remove",
  );
  const reconnect = () => larkFlow("auth", {});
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

/** Gives the content of the card. */
export function larkCard(status, connection, { me, wanted, changed }) {
  const { auth } = status;
  const signedIn = ["authenticated", "unavailable"].includes(auth.status);
  const owner = status.app_source === "organisation" ? "Your organisation's" : "Your own";
  const asked = [...wanted.scopes, ...wanted.domains];
  const latest = status.latest_available_version;
  const newer = me.admin && isNewer(latest, status.version) && `${latest} is out`;
  return [
    h("div.actions", h("h2", "Lark"), stateBadge(connection)),
    h("p.hint", "Lets the agent use your messages, documents and calendar in Lark or Feishu."),
    wanted.name &&
      note(
        "accent",
        "A link asks you to connect Lark",
        asked.length ? [" with ", codes(asked)] : "",
        ". Go on only if you expected it.",
      ),
    stateMessage(connection, connection.message),
    !status.sandbox_runtime_ready && note("warn", `lark-cli is not ready: ${status.sandbox_runtime_detail}`),
    status.sandbox_runtime_mode === "init-container" &&
      note("warn", "Code in your sandboxes can read your access token."),
    status.runtime_version_mismatch &&
      note("warn", `The skills are ${status.version}, and lark-cli is ${status.cli.version}.`),
    facts([
      ["Account", auth.user],
      ["App", status.app_configured && [`${owner} `, h("code", status.app_id)]],
      ["Scopes", scopeList(auth.scopes ?? [])],
      [
        "Skills",
        [count(status.skills_installed, "skill"), status.version, newer].filter(Boolean).join(" · "),
      ],
    ]),
    status.app_configured ? scopeStep(status, wanted, signedIn) : appStep(status, changed),
    footerActions(status, me, signedIn, changed),
  ];
}
