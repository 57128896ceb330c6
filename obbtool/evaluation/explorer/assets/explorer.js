// The explorer, used by both pages: its filters, the links to it, the gallery and the scene.

import { data } from "./data.js";
import { button, element, find } from "./dom.js";
import { Gallery } from "./gallery.js";
import { Scene } from "./scene.js";
import { fragmentOf, startViewing, view, visit, watch } from "./view.js";

/**
 * How a page classifies and describes its boxes.
 *
 * @typedef {{key: string, name: string, style: object}} Verdict
 * @typedef {object} Model
 * @property {object} defaultView The view to begin with.
 * @property {string[]} keys The keys of the view that the verdicts depend on.
 * @property {(view: object) => (row: number) => Verdict | undefined} verdicts Undefined hides it.
 * @property {Verdict[]} legend Every verdict.
 * @property {string[]} hidden The verdicts that a scene does not draw at first.
 * @property {{key: string, name: string, verdicts: Verdict[]}[]} groups The choices of what to list.
 * @property {(row: number, view: object) => number[]} partners The boxes to draw beside a box.
 * @property {(row: number, view: object) => string} describe
 * @property {(row: number) => boolean} hasScore
 */

const FIRST_PAGES = { page: null, images: null };
const FACET_TITLES = { scores: "score range", truth: "confused with" };
const SHOWN_ONLY_WHEN_SET = ["scores", "truth"];

/** @param {Model} model */
export function explore(model) {
  addFilters(model);
  const gallery = new Gallery(model);
  new Scene(model, () => gallery.images);
  for (const link of document.querySelectorAll("a[data-view]")) {
    linkToView(link, JSON.parse(link.getAttribute("data-view")), model);
  }
  find("#explorer").hidden = false;
  startViewing(model.defaultView);
}

/** Makes a link open a view. A target without `show` keeps the reader's current settings. */
export function linkToView(link, target, model) {
  const completed = (from) => {
    const kept = "show" in target ? [] : ["show", ...model.keys].filter((key) => key in from);
    return { ...Object.fromEntries(kept.map((key) => [key, from[key]])), ...target };
  };
  link.setAttribute("href", fragmentOf(completed(model.defaultView)));
  link.addEventListener("click", (event) => {
    if (event.ctrlKey || event.metaKey || event.shiftKey) return;
    event.preventDefault();
    revealExplorer(completed(view));
  });
}

export function revealExplorer(target) {
  visit(target);
  const explorer = find("#explorer");
  explorer.scrollTop = 0;
  if (getComputedStyle(explorer).position !== "sticky") explorer.scrollIntoView();
}

function addFilters(model) {
  const groups = model.groups.map(({ key, name }) => new Option(name, key));
  const show = element(
    "select",
    { name: "show", "aria-label": "Boxes to list", class: "set" },
    ...groups,
  );
  show.addEventListener("change", () => visit({ ...view, ...FIRST_PAGES, show: show.value }));
  watch(["show"], () => {
    show.selectedIndex = Math.max(model.groups.findIndex((group) => group.key === view.show), 0);
  });
  const reset = button("Reset", () => visit(model.defaultView));
  find("#filters").append(show, ...Object.keys(data.facets).map(facetFilter), reset);
}

function facetFilter(key) {
  const [names, title] = [data.facets[key], FACET_TITLES[key] ?? key];
  const any = new Option(`any ${title}`, "-1");
  const optionOf = (name, code) =>
    new Option(["class", "image"].includes(key) ? name : `${title} ${name}`, `${code}`);
  const select = element("select", { name: key, "aria-label": title }, any);
  for (const [code, name] of names.entries()) select.add(optionOf(name, code));
  select.addEventListener("change", () => {
    visit({ ...view, ...FIRST_PAGES, [key]: names[select.value] ?? null });
  });
  watch([key], () => {
    select.value = key in view && !names.includes(view[key]) ? "" : `${names.indexOf(view[key])}`;
    select.classList.toggle("set", key in view);
    select.hidden = !(key in view) && (SHOWN_ONLY_WHEN_SET.includes(key) || names.length < 2);
  });
  return select;
}
