/** How a photo stands, for its badge, the filter and the order of the grid. */

/** @import { Photo } from "./types.d.ts" */

/** @param {Photo} photo */
export const hasMask = (photo) => photo.isApproved || photo.version !== null;

/** @type {Record<string, { name: string, holds: (photo: Photo) => boolean }>} A badge shows the first that holds. */
const BADGES = {
  approved: { name: "Approved", holds: (photo) => photo.isApproved },
  failed: { name: "Failed", holds: (photo) => Boolean(photo.problem) },
  changed: { name: "Changed", holds: (photo) => photo.hasChanged },
  marked: { name: "Marked", holds: (photo) => photo.isMarked },
  empty: { name: "No object", holds: (photo) => hasMask(photo) && !photo.classes.length },
};

/** @type {typeof BADGES} */
export const STATES = { unchecked: { name: "To check", holds: (photo) => !photo.isApproved }, ...BADGES };

/**
 * @param {HTMLElement} badge
 * @param {Photo} photo
 */
export function showState(badge, photo) {
  const [state, found] = Object.entries(BADGES).find(([, one]) => one.holds(photo)) ?? [];
  badge.dataset.state = state ?? "";
  badge.textContent = found?.name ?? "";
}

const [FAILED, WAITING, APPROVED] = [-1, 2, 3]; // on either side of the confidences

/** @param {Photo} photo */
function rank(photo) {
  if (photo.isApproved) return APPROVED;
  return photo.problem ? FAILED : (photo.confidence ?? WAITING);
}

/** @type {(first: Photo, second: Photo) => number} */
export const leastConfidentFirst = (first, second) => rank(first) - rank(second);
