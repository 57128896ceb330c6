// The explorer that both pages have: filters, the tables' links into it, the gallery and the scene.

import { data } from "./data.js";
import { button, element, find } from "./dom.js";
import { Gallery } from "./gallery.js";
import { Scene } from "./scene.js";
import { fragmentOf, startViewing, view, visit, watch } from "./view.js";

/**
 * What a page makes of its boxes.
 *
 * @typedef {{key: string, name: string, style: object}} Verdict
 * @typedef {object} Model
 * @property {object} usual The view to begin with.
 * @property {string[]} keys The keys of the view that the verdicts depend on.
 * @property {(view: object) => (row: number) => Verdict | undefined} verdicts None hides a box.
 * @property {Verdict[]} legend Every verdict.
 * @property {string[]} hidden Those that a scene does not draw at first.
 * @property {{key: string, name: string, verdicts: Verdict[]}[]} groups What can be listed.
 * @property {(row: number, view: object) => number[]} partners The boxes to draw along with one.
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
    leadTo(link, JSON.parse(link.getAttribute("data-view")), model);
  }
  find("#explorer").hidden = false;
  startViewing(model.usual);
}

/** A target that says what to `show` is a whole view. Any other keeps the reader's settings. */
export function leadTo(link, target, model) {
  const completed = (from) => {
    const kept = "show" in target ? [] : ["show", ...model.keys].filter((key) => key in from);
    return { ...Object.fromEntries(kept.map((key) => [key, from[key]])), ...target };
  };
  link.setAttribute("href", fragmentOf(completed(model.usual)));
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
    show.selectedIndex = Math.max(model.groups.findIndex((own) => own.key === view.show), 0);
  });
  const reset = button("Reset", () => visit(model.usual));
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
