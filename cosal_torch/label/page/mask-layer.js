/** Drawing a label map over the photo. It is coloured at the stage's size, so outlines are as fine at any zoom. */

/** @import { Viewport } from "./viewport.js" */

import { levelsOf } from "./colours.js";

const WASH = 60;
const SHADE = 90;
const OPAQUE = 255;
const LINE_WIDTH = 2;
const CHANNELS = 4;

/** @param {(number: number) => number[]} levels RGBA */
function palette(levels) {
  const numbers = Array.from({ length: 256 }, (_, number) => number);
  return new Uint32Array(new Uint8Array(numbers.flatMap(levels)).buffer);
}

const FILLS = palette((number) => (number ? [...levelsOf(number), WASH] : [0, 0, 0, SHADE]));
const LINES = palette((number) => (number ? [...levelsOf(number), OPAQUE] : [0, 0, 0, SHADE]));

/** @param {ImageData} numbers in their red channel, and clear beyond the photo */
function coloured({ data, width, height }) {
  const image = new ImageData(width, height);
  const pixels = new Uint32Array(image.data.buffer);
  const [across, down] = [LINE_WIDTH * CHANNELS, LINE_WIDTH * CHANNELS * width];
  for (let place = 0, at = 0; place < pixels.length; place++, at += CHANNELS) {
    if (!data[at + CHANNELS - 1]) continue;
    const number = data[at] ?? 0;
    const isInner =
      !number ||
      (data[at - across] === number &&
        data[at + across] === number &&
        (data[at - down] ?? number) === number &&
        (data[at + down] ?? number) === number);
    pixels[place] = (isInner ? FILLS : LINES)[number] ?? 0;
  }
  return image;
}

/**
 * @param {HTMLCanvasElement} canvas
 * @param {HTMLImageElement | null} labelMap
 * @param {Viewport} viewport
 */
export function drawMask(canvas, labelMap, { left, top, scale, width, height }) {
  canvas.width = canvas.clientWidth;
  canvas.height = canvas.clientHeight;
  const context = canvas.getContext("2d", { willReadFrequently: true });
  if (!context || !labelMap || !canvas.width || !canvas.height) return;
  context.imageSmoothingEnabled = false; // numbers must not be blended
  context.drawImage(labelMap, Math.round(left), Math.round(top), Math.round(width * scale), Math.round(height * scale));
  context.putImageData(coloured(context.getImageData(0, 0, canvas.width, canvas.height)), 0, 0);
}
