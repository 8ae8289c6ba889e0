/** The colour of each class or instance. Hues step by the golden angle, as they do in the thumbnails. */

const FIRST_HUE = 0.94;
const HUE_STEP = 0.382;
const SATURATION = 0.85;

/** @param {number} number from one */
export function levelsOf(number) {
  const sixths = 6 * ((FIRST_HUE + (number - 1) * HUE_STEP) % 1);
  return [5, 3, 1].map((offset) => {
    const turn = (offset + sixths) % 6;
    return Math.round(255 * (1 - SATURATION * Math.max(0, Math.min(turn, 4 - turn, 1))));
  });
}

/** @param {number} number from one */
export const colourOf = (number) => `rgb(${levelsOf(number).join(" ")})`;
