/** Turning the pointer's moves on the stage into marks, zooming and panning. */

/** @import { Stage } from "./stage.js" */
/** @import { Mark, Point, Tool } from "./types.d.ts" */

import { isForTyping } from "./keys.js";

/** @typedef {{ move: (point: Point) => void, end: (isCancelled: boolean) => void }} Drag */

const [MIDDLE_BUTTON, RIGHT_BUTTON] = [1, 2];
const LEAST_DRAG = 6; // pixels of the screen; a click may slip by less
const [LEAST_RADIUS, FIRST_RADIUS, GREATEST_RADIUS] = [2, 14, 120];
const ZOOM_PER_SCROLL = 0.002;
const ZOOM_PER_PINCH = 0.01;

export class Gestures {
  /** @type {Tool | "move"} */
  #tool = "point";
  /** On the screen, so zooming in gives a finer brush. */
  #radius = FIRST_RADIUS;
  #isSpaceDown = false;
  /** @type {Point | null} */
  #pointer = null;
  /** @type {Drag | null} */
  #drag = null;
  #stage;
  #label;
  #onMark;

  /**
   * @param {Stage} stage
   * @param {() => string} label gives the class that is being marked
   * @param {(mark: Mark) => void} onMark
   */
  constructor(stage, label, onMark) {
    this.#stage = stage;
    this.#label = label;
    this.#onMark = onMark;
    const { element } = stage;
    element.addEventListener("pointerdown", (event) => this.#begin(event));
    element.addEventListener("pointermove", (event) => this.#move([event.offsetX, event.offsetY]));
    element.addEventListener("pointerleave", () => this.#move(null));
    element.addEventListener("pointerup", () => this.#end(false));
    element.addEventListener("pointercancel", () => this.#end(true));
    element.addEventListener("contextmenu", (event) => event.preventDefault());
    element.addEventListener("wheel", (event) => this.#zoom(event), { passive: false });
    addEventListener("keydown", (event) => this.#watchSpace(event));
    addEventListener("keyup", (event) => this.#watchSpace(event));
    addEventListener("blur", () => this.#holdSpace(false));
  }

  get paints() {
    return this.#tool === "brush" || this.#tool === "eraser";
  }

  /** @param {Tool | "move"} tool */
  choose(tool) {
    this.#tool = tool;
    this.#showCursor();
  }

  /** @param {number} factor */
  resizeBrush(factor) {
    this.#radius = Math.max(LEAST_RADIUS, Math.min(GREATEST_RADIUS, this.#radius * factor));
    this.#showCursor();
  }

  #showCursor() {
    this.#stage.element.dataset.tool = this.#isSpaceDown ? "move" : this.#tool;
    this.#stage.showBrush(this.#pointer && this.paints && !this.#isSpaceDown ? [this.#pointer, this.#radius] : null);
  }

  /** @param {KeyboardEvent} event */
  #watchSpace(event) {
    if (event.key !== " " || isForTyping(event.target)) return;
    if (this.#pointer) event.preventDefault(); // or it would press the button that was last used
    this.#holdSpace(event.type === "keydown");
  }

  /** @param {boolean} isDown */
  #holdSpace(isDown) {
    this.#isSpaceDown = isDown;
    this.#showCursor();
  }

  /** @param {WheelEvent} event */
  #zoom(event) {
    event.preventDefault();
    const rate = event.ctrlKey ? ZOOM_PER_PINCH : ZOOM_PER_SCROLL; // a trackpad's pinch comes as Ctrl and the wheel
    this.#stage.viewport.zoom(Math.exp(-event.deltaY * rate), [event.offsetX, event.offsetY]);
  }

  /** @param {PointerEvent} event */
  #begin(event) {
    if (this.#drag) return;
    this.#stage.element.setPointerCapture(event.pointerId);
    /** @type {Point} */
    const start = [event.offsetX, event.offsetY];
    const isOpposite = event.button === RIGHT_BUTTON || event.altKey;
    if (this.#tool === "move" || this.#isSpaceDown || event.button === MIDDLE_BUTTON) this.#drag = this.#panning(start);
    else if (this.paints) this.#drag = this.#painting(start, this.#tool === "eraser" || isOpposite);
    else this.#drag = this.#pointing(start, this.#tool === "negative" || isOpposite);
  }

  /** @param {Point | null} point */
  #move(point) {
    this.#pointer = point;
    if (point) this.#drag?.move(point);
    this.#showCursor();
  }

  /** @param {boolean} isCancelled */
  #end(isCancelled) {
    this.#drag?.end(isCancelled);
    this.#drag = null;
  }

  /**
   * @param {Point} start
   * @returns {Drag}
   */
  #panning(start) {
    let last = start;
    const move = (/** @type {Point} */ point) => {
      this.#stage.viewport.pan(point[0] - last[0], point[1] - last[1]);
      last = point;
    };
    return { move, end: () => undefined };
  }

  /**
   * @param {Point} start
   * @param {boolean} erases
   * @returns {Drag}
   */
  #painting(start, erases) {
    const { viewport } = this.#stage;
    const margin = Math.max(viewport.width, viewport.height);
    const at = [viewport.pixelAt(start, margin)];
    const radius = Math.min(margin, Math.round((10 * this.#radius) / viewport.scale) / 10);
    /** @type {Mark} */
    const mark = erases ? { tool: "eraser", at, radius } : { tool: "brush", at, radius, label: this.#label() };
    this.#stage.setPending(mark, true);
    const move = (/** @type {Point} */ point) => {
      const pixel = viewport.pixelAt(point, margin);
      if (String(pixel) !== String(at.at(-1))) at.push(pixel);
    };
    return { move, end: (isCancelled) => this.#finish(mark, !isCancelled) };
  }

  /**
   * A click, which becomes a box if it is dragged.
   * @param {Point} start
   * @param {boolean} isNegative
   * @returns {Drag}
   */
  #pointing(start, isNegative) {
    const { viewport } = this.#stage;
    const [x, y] = viewport.pixelAt(start);
    /** @type {Mark} */
    const mark = isNegative
      ? { tool: "negative", at: [[x, y]] }
      : { tool: "point", at: [[x, y]], label: this.#label() };
    let isValid = viewport.isOnPhoto(start) && (isNegative || this.#tool !== "box");
    const move = (/** @type {Point} */ point) => {
      const isDragged = mark.tool === "box" || Math.hypot(point[0] - start[0], point[1] - start[1]) >= LEAST_DRAG;
      if (isNegative || !isDragged) return;
      const [otherX, otherY] = viewport.pixelAt(point);
      mark.tool = "box";
      mark.at = [
        [Math.min(x, otherX), Math.min(y, otherY)],
        [Math.max(x, otherX), Math.max(y, otherY)],
      ];
      isValid = otherX !== x && otherY !== y;
      this.#stage.setPending(mark, true);
    };
    return { move, end: (isCancelled) => this.#finish(mark, isValid && !isCancelled) };
  }

  /**
   * @param {Mark} mark
   * @param {boolean} counts
   */
  #finish(mark, counts) {
    this.#stage.setPending(mark, false);
    if (counts) this.#onMark(mark);
  }
}
