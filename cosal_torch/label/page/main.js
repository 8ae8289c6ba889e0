/** Putting the page together. The address's fragment is the number of the open photo, so a reload returns to it. */

import { post } from "./api.js";
import { element, onClick } from "./dom.js";
import { Editor } from "./editor.js";
import { Exporting } from "./exporting.js";
import { Filters } from "./filters.js";
import { Folder } from "./folder.js";
import { Grid } from "./grid.js";
import { showHeader } from "./header.js";
import { listenForKeys } from "./keys.js";
import { tell, textOf } from "./messages.js";

listenForKeys();
const folder = await Folder.load().catch((error) => {
  tell(`${textOf(error)} Reload to try again.`, true);
  throw error;
});
const filters = new Filters(folder);
const grid = new Grid(folder, filters, navigate);
const editor = new Editor(folder, navigate);
new Exporting(folder, filters);

/** @param {number | null} number of a photo, or null for the grid */
function navigate(number) {
  history.pushState(null, "", number === null ? location.pathname : `#${number}`);
  followAddress();
}

function followAddress() {
  const number = folder.photos[Number.parseInt(location.hash.slice(1), 10)]?.number ?? null;
  const left = editor.number;
  element("#overview").hidden = number !== null;
  element("#editor").hidden = number === null;
  editor.open(number, grid.listed);
  if (number === null) grid.show(left);
}

/** @param {"undo" | "redo"} direction */
function travel(direction) {
  folder.act(async () => {
    /** @type {number[]} */
    const [first, ...others] = await post(direction);
    const isElsewhere = first !== undefined && !others.length && editor.number !== null && editor.number !== first;
    if (isElsewhere) navigate(first);
  });
}

onClick("#undo", () => travel("undo"));
onClick("#redo", () => travel("redo"));
addEventListener("popstate", followAddress);
folder.onChange(() => showHeader(folder));
followAddress();
folder.follow();
if (folder.listing.unmarked.length) {
  tell(
    `These photos have changed since they were marked, so that no longer counts: ${folder.listing.unmarked.join(", ")}`,
    true,
  );
}
