/** The open photo with its layers. Whatever changes is drawn at the next frame. */

/** @import { Mark, Point } from "./types.d.ts" */

import { element, find } from "./dom.js";
import { MarksLayer } from "./marks-layer.js";
import { drawMask } from "./mask-layer.js";
import { Viewport } from "./viewport.js";

const CHECK_SIDE = 24;
const MAGNIFIED = 4; // times, from which pixels show as squares

export class Stage {
  element = element("#stage");
  viewport = new Viewport(this.element, () => this.#redraw(true));
  #photo = find("#photo", HTMLImageElement);
  #maskCanvas = find("#mask-layer", HTMLCanvasElement);
  #marksLayer = new MarksLayer(find("#marks-layer", HTMLCanvasElement), this.viewport);
  /** @type {HTMLImageElement | null} */
  #labelMap = null;
  /** @type {Mark[]} */
  #marks = [];
  /** @type {Set<Mark>} Those that are being drawn, or have not been answered yet. */
  #pending = new Set();
  /** @type {[centre: Point, radius: number] | null} */
  #brush = null;
  #frame = 0;
  #isMaskDue = false;
  #colourOf;

  /** @param {(mark: Mark) => string} colourOf */
  constructor(colourOf) {
    this.#colourOf = colourOf;
    new ResizeObserver(() => this.viewport.fit()).observe(this.element);
  }

  clear() {
    this.#photo.hidden = true;
    this.showMask(null);
    this.showMarks([]);
    this.showProblem("");
  }

  /**
   * @param {HTMLImageElement} image
   * @param {boolean} [isCutout]
   */
  showPhoto(image, isCutout = false) {
    this.#photo.src = image.src;
    this.#photo.classList.toggle("cutout", isCutout);
    this.#photo.hidden = false;
  }

  /** @param {HTMLImageElement | null} labelMap */
  showMask(labelMap) {
    this.#labelMap = labelMap;
    this.#redraw(true);
  }

  /** @param {Mark[]} marks Strokes are left out, since the mask shows them. */
  showMarks(marks) {
    this.#marks = marks.filter((mark) => mark.tool !== "brush" && mark.tool !== "eraser");
    this.#redraw();
  }

  /**
   * @param {Mark} mark
   * @param {boolean} isPending
   */
  setPending(mark, isPending) {
    if (isPending) this.#pending.add(mark);
    else this.#pending.delete(mark);
    this.#redraw();
  }

  /** @param {[centre: Point, radius: number] | null} brush */
  showBrush(brush) {
    if (brush || this.#brush) this.#redraw();
    this.#brush = brush;
  }

  /** @param {string} text */
  showProblem(text) {
    Object.assign(element("#photo-problem"), { textContent: text, hidden: !text });
  }

  #redraw(withMask = false) {
    this.#isMaskDue ||= withMask;
    this.#frame ||= requestAnimationFrame(() => this.#draw());
  }

  #draw() {
    if (this.#isMaskDue) {
      const { left, top, scale, width, height } = this.viewport;
      const transform = `translate(${left}px, ${top}px) scale(${scale})`;
      Object.assign(this.#photo.style, { width: `${width}px`, height: `${height}px`, transform });
      this.#photo.style.setProperty("--checks", `${CHECK_SIDE / scale}px`);
      this.#photo.classList.toggle("magnified", scale >= MAGNIFIED);
      drawMask(this.#maskCanvas, this.#labelMap, this.viewport);
    }
    this.#marksLayer.clear();
    for (const mark of [...this.#marks, ...this.#pending]) this.#marksLayer.draw(mark, this.#colourOf(mark));
    if (this.#brush) this.#marksLayer.drawBrush(...this.#brush);
    this.#frame = 0;
    this.#isMaskDue = false;
  }
}
