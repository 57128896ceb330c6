// The page of one evaluation.

import { followConfusions, withinFilters } from "./confusions.js";
import { addCurves } from "./curves.js";
import { find } from "./dom.js";
import { explore } from "./explorer.js";
import { addSlider } from "./slider.js";
import { evaluation } from "./verdicts.js";

addSlider(find("#controls"), false);
addSlider(find("#scene-controls"), true);
addCurves();
followConfusions();
explore({ ...evaluation, within: withinFilters });
