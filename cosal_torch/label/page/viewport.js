/** Where the photo lies on the stage. A photo's pixel (x, y) is at (left + x * scale, top + y * scale). */

/** @import { Point } from "./types.d.ts" */

const MARGIN = 20;
const GREATEST_SCALE = 32;

/**
 * @param {number} value
 * @param {number} low
 * @param {number} high
 */
const clamp = (value, low, high) => Math.max(low, Math.min(high, value));

export class Viewport {
  left = 0;
  top = 0;
  scale = 1;
  width = 1;
  height = 1;
  #stage;
  #onMove;

  /**
   * @param {HTMLElement} stage
   * @param {() => void} onMove
   */
  constructor(stage, onMove) {
    this.#stage = stage;
    this.#onMove = onMove;
  }

  get #fittingScale() {
    const { clientWidth, clientHeight } = this.#stage;
    return Math.max(1e-4, Math.min((clientWidth - 2 * MARGIN) / this.width, (clientHeight - 2 * MARGIN) / this.height));
  }

  fit(width = this.width, height = this.height) {
    this.width = width;
    this.height = height;
    this.scale = this.#fittingScale;
    this.left = (this.#stage.clientWidth - width * this.scale) / 2;
    this.top = (this.#stage.clientHeight - height * this.scale) / 2;
    this.#onMove();
  }

  /**
   * @param {number} factor
   * @param {Point} [still] the point of the stage that stays where it is
   */
  zoom(factor, [x, y] = [this.#stage.clientWidth / 2, this.#stage.clientHeight / 2]) {
    const before = this.scale;
    this.scale = clamp(before * factor, this.#fittingScale / 2, Math.max(GREATEST_SCALE, this.#fittingScale));
    const growth = this.scale / before - 1;
    this.pan((this.left - x) * growth, (this.top - y) * growth);
  }

  /**
   * Some of the photo always stays in sight.
   * @param {number} across
   * @param {number} down
   */
  pan(across, down) {
    this.left = clamp(this.left + across, MARGIN - this.width * this.scale, this.#stage.clientWidth - MARGIN);
    this.top = clamp(this.top + down, MARGIN - this.height * this.scale, this.#stage.clientHeight - MARGIN);
    this.#onMove();
  }

  /**
   * @param {Point} point on the stage
   * @param {number} [margin] how far beyond the photo the pixel may lie
   * @returns {Point}
   */
  pixelAt([x, y], margin = 0) {
    return [
      clamp(Math.floor((x - this.left) / this.scale), -margin, this.width - 1 + margin),
      clamp(Math.floor((y - this.top) / this.scale), -margin, this.height - 1 + margin),
    ];
  }

  /** @param {Point} point on the stage */
  isOnPhoto(point) {
    return String(this.pixelAt(point)) === String(this.pixelAt(point, 1));
  }

  /**
   * @param {Point} pixel
   * @returns {Point} its centre on the stage
   */
  pointOf([x, y]) {
    return [this.left + (x + 0.5) * this.scale, this.top + (y + 0.5) * this.scale];
  }
}
