// The explorer, used by both pages: its filters, the links to it, the gallery and the scene.

import { addContents } from "./contents.js";
import { data } from "./data.js";
import { button, element, find } from "./dom.js";
import { addGallery } from "./gallery.js";
import { Listing } from "./listing.js";
import { Scene } from "./scene.js";
import { improveTable } from "./tables.js";
import { fragmentOf, startViewing, view, visit, watch } from "./view.js";

/**
 * How a page classifies and describes its boxes.
 *
 * @typedef {{key: string, name: string, style: object}} Verdict
 * @typedef {object} Model
 * @property {object} defaultView The view to begin with.
 * @property {string[]} keys The keys of the view that the verdicts depend on.
 * @property {(view: object) => (row: number) => Verdict | undefined} verdicts Undefined hides it.
 * @property {(view: object) => (row: number) => boolean} within Whether a box passes the filters.
 * @property {Verdict[]} legend Every verdict.
 * @property {string[]} hidden The verdicts that are not drawn at first, unless they are listed.
 * @property {{key: string, name: string, verdicts: Verdict[]}[]} groups The choices of what to list.
 * @property {(row: number, view: object) => number[]} partners The boxes to draw beside a box.
 * @property {(row: number, view: object) => string} describe
 * @property {(row: number, view: object) => string} noteOn A few words for a caption, or none.
 */

const FACET_TITLES = { scores: "score range", truth: "true class" };
const SHOWN_ONLY_WHEN_SET = ["scores", "truth"];

/** @param {Model} model */
export function explore(model) {
  addFilters(model);
  const listing = new Listing(model);
  addGallery(model, listing);
  new Scene(model, listing);
  document.querySelectorAll("table:not(.matrix)").forEach(improveTable);
  for (const link of document.querySelectorAll("a[data-view]")) {
    linkToView(link, JSON.parse(link.getAttribute("data-view")), model);
  }
  find("#explorer").hidden = false;
  addContents();
  startViewing(model.defaultView);
  if (location.hash) scrollToExplorer();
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
  scrollToExplorer();
}

/** On a narrow screen the explorer is below the tables, not beside them. */
function scrollToExplorer() {
  const explorer = find("#explorer");
  if (getComputedStyle(explorer).position !== "sticky") explorer.scrollIntoView();
}

function addFilters(model) {
  const groups = model.groups.map(({ key, name }) => new Option(name, key));
  const show = element(
    "select",
    { name: "show", "aria-label": "Boxes to list", class: "set" },
    ...groups,
  );
  show.addEventListener("change", () => visit({ ...view, show: show.value }));
  watch(["show"], () => {
    show.selectedIndex = Math.max(model.groups.findIndex((group) => group.key === view.show), 0);
  });
  find("#filters").append(show, ...Object.keys(data.facets).map(facetFilter));
  find("#lists").prepend(button("Reset", () => visit(model.defaultView)));
}

function facetFilter(key) {
  const [names, title] = [data.facets[key], FACET_TITLES[key] ?? key];
  const any = new Option(`any ${title}`, "-1");
  // The last two values of `truth` are not classes, and explain themselves.
  const isClear = (code) =>
    ["class", "image"].includes(key) || (key === "truth" && code >= data.facets.class.length);
  const optionOf = (name, code) => new Option(isClear(code) ? name : `${title} ${name}`, `${code}`);
  const select = element("select", { name: key, "aria-label": title }, any);
  for (const [code, name] of names.entries()) select.add(optionOf(name, code));
  select.addEventListener("change", () => {
    const list = key === "image" && select.value in names ? { list: "images" } : {};
    visit({ ...view, ...list, [key]: names[select.value] ?? null });
  });
  watch([key], () => {
    select.value = key in view && !names.includes(view[key]) ? "" : `${names.indexOf(view[key])}`;
    select.classList.toggle("set", key in view);
    select.hidden = !(key in view) && (SHOWN_ONLY_WHEN_SET.includes(key) || names.length < 2);
  });
  return select;
}
