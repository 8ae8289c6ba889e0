/** The bar at the top: how far the work has come, and whether there is anything to undo. */

/** @import { Folder } from "./folder.js" */

import { button, counted, element } from "./dom.js";

/** @param {Folder} folder */
function activityOf({ status, photos }) {
  const { isRunning, done, total } = status.export;
  if (isRunning) return { text: "Exporting", done, total };
  const text = status.due ? `Finding: ${counted(status.due, "photo")} to go` : "Up to date";
  return { text, done: photos.length - status.due, total: status.due ? photos.length : 0 };
}

/** @param {Folder} folder */
export function showHeader(folder) {
  const approved = folder.photos.filter((photo) => photo.isApproved).length.toLocaleString("en");
  const { text, done, total } = activityOf(folder);
  element("#tally").textContent = `${approved} of ${counted(folder.photos.length, "photo")} approved`;
  element("#activity").textContent = text;
  Object.assign(element("#progress"), { hidden: !total, max: total || 1, value: done });
  // They only look disabled, since a step that is still on its way may be undone too.
  button("#undo").ariaDisabled = String(!folder.status.canUndo);
  button("#redo").ariaDisabled = String(!folder.status.canRedo);
}
