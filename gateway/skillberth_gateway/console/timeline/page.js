// The timeline, for admins: the audit events that match the filters, newest first.

import { api } from "../lib/api.js";
import { h } from "../lib/dom.js";
import { badge, button, empty, field, load } from "../lib/widgets.js";

const HOUR_MILLISECONDS = 3_600_000;
const FILTERS = {
  user: "User",
  actor: "Actor",
  session: "Session",
  skill: "Skill",
  integration: "Integration",
  host: "Host",
  action: "Action",
};
const HOURS = { "1h": 1, "24h": 24, "7d": 7 * 24, "30d": 30 * 24, "90d": 90 * 24 };
const PERIODS = {
  "": "All time",
  "1h": "Last hour",
  "24h": "Last 24 hours",
  "7d": "Last 7 days",
  "30d": "Last 30 days",
  "90d": "Last 90 days",
};
const TONES = { "events.dropped": "bad", "broker.denied": "warn", "tool.denied": "warn", "skill.blocked": "warn" };
// A row's summary shows these details, in this order. Opening the row shows them all.
const SUMMARISED = `kind name key command method host path skill skills integration integrations hosts changed change
  outcome status exitCode reason count`.split(/\s+/);
const SUMMARY_CHARACTERS = 200;

function summary(details) {
  const parts = SUMMARISED.map((name) => [name, [details[name] ?? []].flat().join(", ")]);
  const text = parts.flatMap(([name, value]) => (value ? `${name}: ${value}` : [])).join(" · ");
  return text.length > SUMMARY_CHARACTERS ? `${text.slice(0, SUMMARY_CHARACTERS)}…` : text || "Details";
}

function row(event, filters) {
  const narrowing = (name) => {
    const narrowed = new URLSearchParams({ ...Object.fromEntries(filters), [name]: event[name] });
    return event[name] && h("a", { href: `#/timeline?${narrowed}` }, event[name]);
  };
  const time = new Date(event.time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  return h(
    "tr",
    h("td", h("time", { datetime: event.time, title: event.time }, time)),
    h("td", badge(event.action, TONES[event.action])),
    h("td", narrowing("user")),
    h("td", narrowing("actor")),
    h("td", narrowing("session")),
    h("td", h("details", h("summary", summary(event.details)), h("pre", JSON.stringify(event, null, 2)))),
  );
}

export function timelinePage({ signal }) {
  const content = h("div.stack");
  const inputs = Object.keys(FILTERS).map((name) => h("input", { name, autocomplete: "off", spellcheck: "false" }));
  const period = h(
    "select",
    { name: "since" },
    Object.entries(PERIODS).map(([value, title]) => h("option", { value }, title)),
  );
  const until = h("input", { name: "until", type: "date", max: "9999-12-31" });
  const controls = [...inputs, period, until];
  const chosen = () =>
    new URLSearchParams(controls.map(({ name, value }) => [name, value.trim()]).filter(([, value]) => value));

  async function build() {
    const filters = chosen();
    const query = new URLSearchParams(filters);
    if (period.value) {
      query.set("since", new Date(Date.now() - HOURS[period.value] * HOUR_MILLISECONDS).toISOString());
    }
    if (until.value) query.set("until", new Date(`${until.value}T00:00`).toISOString());
    const body = h("tbody");
    const extend = async () => {
      const { events, cursor } = await api.get(`audit/events?${query}`, { signal });
      body.append(...events.map((event) => row(event, filters)));
      query.set("cursor", cursor);
      older.hidden = !cursor;
    };
    const older = button("Show older events", extend, { style: "more" });
    await extend();
    if (!body.rows.length) return empty("search", "No event matches");
    const headings = ["Time", "Event", "User", "Actor", "Session", "Details"];
    const head = h("thead", h("tr", headings.map((title) => h("th", { scope: "col" }, title))));
    const table = h("table.usage.timeline", { "aria-label": "Events" }, head, body);
    return h("section.card.stack", h("div.scrolls", { tabindex: 0 }, table), older);
  }

  // The filters are in the address, so that an admin can send a colleague the same view.
  function onsubmit(event) {
    event.preventDefault();
    const address = `#/timeline?${chosen()}`;
    if (location.hash === address) load(content, build);
    else location.hash = address;
  }

  function show(_, query) {
    for (const control of controls) control.value = query.get(control.name) ?? "";
    if (period.selectedIndex < 0) period.value = "";
    return load(content, build);
  }

  const heading = h("header", h("h1", "Timeline"), h("p.hint", "What happened, newest first."));
  const form = h(
    "form.card.filters",
    { onsubmit, "aria-label": "Filters" },
    inputs.map((input) => field(FILTERS[input.name], input)),
    field("Since", period),
    field("Before", until),
    h("button.button.primary", "Search"),
  );
  return { element: h("div.page", h("div.sheet.stack", heading, form, content)), show };
}
