// The layout that both pages of skills share: a list that can be searched, and the chosen skill beside it.

import { api, path } from "../lib/api.js";
import { fill, h } from "../lib/dom.js";
import { count } from "../lib/format.js";
import { icon } from "../lib/icons.js";
import { load, paged } from "../lib/widgets.js";

/**
 * `route` lists the skills, and `page` is the page's name in the address, which `idOf(skill)` follows.
 * `heading(tally)`, `summary(skill)`, `control(skill, switched)` and `detail(id)` draw the parts.
 * `matching(skills)` gives those to list, and `nothing(skills)` is drawn if it gives none.
 */
export function listAndDetail(options) {
  const { route, page, signal, idOf, listLabel, backLabel } = options;
  const { heading, summary, control, detail, matching, nothing } = options;
  let skills = null;
  let selected = "";
  const [results, chosen, tally] = [h("div.results"), h("div"), h("small", { role: "status" })];

  function row(skill) {
    const id = idOf(skill);
    const switched = (after) => {
      const drawn = row(Object.assign(skill, after));
      item.replaceWith(drawn);
      drawn.querySelector(".switch").focus();
      if (selected === id) drawDetail(true);
    };
    const link = { href: path`#/${page}/${id}`, "data-name": id, "aria-current": id === selected && "true" };
    const item = h("li", h("a", link, summary(skill)), control(skill, switched));
    return item;
  }

  function listing() {
    const found = matching(skills);
    const all = count(skills.length, "skill");
    tally.textContent =
      found.length === skills.length ? all : `${found.length.toLocaleString("en")} of ${all}`;
    if (!found.length) return nothing(skills);
    const list = h("ul.skill-list", { "aria-label": listLabel });
    return [list, paged(list, found, row)];
  }

  function narrow() {
    if (skills) fill(results, listing());
  }

  function refresh() {
    const fetched = async () => {
      ({ skills } = await api.get(route, { signal }));
      return listing();
    };
    return load(results, fetched, { quietly: Boolean(skills) });
  }

  const drawDetail = (quietly) => load(chosen, () => detail(selected), { quietly });

  function show(id) {
    selected = id;
    element.classList.toggle("chosen", Boolean(id));
    for (const link of results.querySelectorAll("a"))
      link.ariaCurrent = link.dataset.name === id ? "true" : null;
    drawDetail(false);
    if (id) pane.focus();
  }

  const back = h("a.back", { href: `#/${page}` }, icon("back"), backLabel);
  const pane = h("div.pane", { tabindex: -1 }, back, chosen);
  const element = h("div.skills", h("div.catalog", h("header.stack", heading(tally)), results), pane);
  refresh();
  return { element, show, narrow, refresh, redrawDetail: () => drawDetail(true), selected: () => selected };
}
