/** Drawing clicks, boxes, a stroke that is under way, and the brush's outline. */

/** @import { Mark, Point } from "./types.d.ts" */
/** @import { Viewport } from "./viewport.js" */

const DOT_RADIUS = 7;
const SIGN_RADIUS = 3.5;
const LINE_WIDTH = 2;
const STROKE_OPACITY = 0.55;
const [LIGHT, DARK] = ["#fff", "#1c2024"];

export class MarksLayer {
  #context;
  #viewport;

  /**
   * @param {HTMLCanvasElement} canvas
   * @param {Viewport} viewport
   */
  constructor(canvas, viewport) {
    const context = canvas.getContext("2d");
    if (!context) throw new Error("This browser cannot draw on a canvas.");
    this.#context = context;
    this.#viewport = viewport;
  }

  clear() {
    const { canvas } = this.#context;
    canvas.width = canvas.clientWidth * devicePixelRatio;
    canvas.height = canvas.clientHeight * devicePixelRatio;
    this.#context.scale(devicePixelRatio, devicePixelRatio);
    this.#context.lineCap = this.#context.lineJoin = "round";
  }

  /**
   * @param {Mark} mark
   * @param {string} colour of its class
   */
  draw({ tool, at = [], radius = 0 }, colour) {
    const points = at.map((pixel) => this.#viewport.pointOf(pixel));
    const [first, last] = [points.at(0), points.at(-1)];
    if (!first || !last) return;
    if (tool === "box") this.#box(first, last, colour);
    else if (tool === "point" || tool === "negative") this.#dot(first, tool === "point" ? colour : null);
    else this.#stroke([first, ...points], radius * this.#viewport.scale, tool === "brush" ? colour : DARK);
  }

  /**
   * @param {Point} centre
   * @param {number} radius
   */
  drawBrush(centre, radius) {
    const ring = new Path2D();
    ring.arc(...centre, radius, 0, 2 * Math.PI);
    this.#line(ring, DARK, LINE_WIDTH + 1);
    this.#line(ring, LIGHT, LINE_WIDTH - 1);
  }

  /**
   * @param {Path2D} path
   * @param {string} colour
   * @param {number} width
   */
  #line(path, colour, width = LINE_WIDTH) {
    this.#context.strokeStyle = colour;
    this.#context.lineWidth = width;
    this.#context.stroke(path);
  }

  /**
   * @param {Point} corner
   * @param {Point} opposite
   * @param {string} colour
   */
  #box([x, y], [otherX, otherY], colour) {
    const box = new Path2D();
    box.rect(x, y, otherX - x, otherY - y);
    this.#line(box, LIGHT, 2 * LINE_WIDTH);
    this.#line(box, colour);
  }

  /**
   * A plus in its class's colour, or without one a minus.
   * @param {Point} centre
   * @param {string | null} colour
   */
  #dot([x, y], colour) {
    const dot = new Path2D();
    dot.arc(x, y, DOT_RADIUS + 1, 0, 2 * Math.PI);
    this.#context.fillStyle = colour ?? DARK;
    this.#context.fill(dot);
    dot.addPath(new Path2D(`M${x - SIGN_RADIUS} ${y}h${2 * SIGN_RADIUS}`));
    if (colour) dot.addPath(new Path2D(`M${x} ${y - SIGN_RADIUS}v${2 * SIGN_RADIUS}`));
    this.#line(dot, LIGHT);
  }

  /**
   * @param {Point[]} points
   * @param {number} radius
   * @param {string} colour
   */
  #stroke(points, radius, colour) {
    this.#context.globalAlpha = STROKE_OPACITY;
    this.#line(new Path2D(`M${points.join("L")}`), colour, 2 * radius);
    this.#context.globalAlpha = 1;
  }
}
