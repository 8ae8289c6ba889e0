/** The open photo: marking it, approving it, and going on to the next. */

/** @import { Folder } from "./folder.js" */
/** @import { Look, Mark, Tool, View } from "./types.d.ts" */

import { get, loadImage, post } from "./api.js";
import { Classes } from "./classes.js";
import { Display } from "./display.js";
import { button, choiceOf, element, find, onClick } from "./dom.js";
import { Gestures } from "./gestures.js";
import { tell, textOf } from "./messages.js";
import { Stage } from "./stage.js";
import { showState } from "./states.js";

const ZOOM_STEP = 1.5;
const BRUSH_STEP = 1.3;
const APPROVED_HINT = "This mask is approved, and will not change. Withdraw the approval to mark it again.";
/** @type {Record<string, string>} */
const HINTS = {
  point: "Click the object, or drag a box round it. Right-click what is not the object.",
  negative: "Click what is wrongly in the mask.",
  box: "Drag a box round each object.",
  move: "Drag the photo.",
  brush: "Paint what the mask lacks. Strokes teach the other photos once this one is approved.",
  eraser: "Rub out what does not belong. Strokes teach the other photos once this one is approved.",
};

export class Editor {
  /** @type {number | null} */
  number = null;
  /** @type {number[]} The grid's order when it was left, so that the way back is the way that was come. */
  #order = [];
  #tool = "point";
  #stage = new Stage((mark) => this.#classes.colourOf(mark.label));
  #display = new Display(this.#stage);
  /** @type {Promise<HTMLImageElement> | null} */
  #image = null;
  /** @type {Classes} */
  #classes;
  #gestures;
  #folder;
  #navigate;

  /**
   * @param {Folder} folder
   * @param {(number: number | null) => void} navigate opens a photo, or the grid
   */
  constructor(folder, navigate) {
    this.#folder = folder;
    this.#navigate = navigate;
    this.#classes = new Classes(folder);
    this.#gestures = new Gestures(
      this.#stage,
      () => this.#classes.chosen,
      (mark) => this.#mark(mark),
    );
    folder.onChange(({ photos }) => photos.some((row) => row.number === this.number) && this.#refresh());
    choiceOf("#tools", this.#tool, (tool) => this.#choose(tool));
    choiceOf("#views", "classes", (view) => this.#display.choose(/** @type {View} */ (view)));
    onClick("#absent", () => this.#mark({ tool: "absent", label: this.#classes.chosen }));
    onClick("#clear", () => this.#send("clear", {}));
    onClick("#approve", () => this.#approve());
    onClick("#withdraw", () => this.#withdraw());
    onClick("#close", () => navigate(null));
    onClick("#previous", () => navigate(this.#order[this.#place - 1] ?? null));
    onClick("#next", () => navigate(this.#order[this.#place + 1] ?? null));
    onClick("#thinner", () => this.#gestures.resizeBrush(1 / BRUSH_STEP));
    onClick("#thicker", () => this.#gestures.resizeBrush(BRUSH_STEP));
    onClick("#zoom-in", () => this.#stage.viewport.zoom(ZOOM_STEP));
    onClick("#zoom-out", () => this.#stage.viewport.zoom(1 / ZOOM_STEP));
    onClick("#fit", () => this.#stage.viewport.fit());
  }

  get #place() {
    return this.#order.indexOf(this.number ?? -1);
  }

  /**
   * @param {number | null} number
   * @param {number[]} listed the grid's photos
   */
  open(number, listed) {
    if (this.number === null) this.#order = listed;
    if (number !== null && !this.#order.includes(number)) this.#order = [number, ...this.#order];
    this.number = number;
    this.#image = null;
    this.#display.clear();
    const photo = this.#folder.photos[number ?? -1];
    if (!photo) return;
    this.#classes.show(photo.group);
    this.#refresh();
  }

  #refresh() {
    const { number } = this;
    this.#describe();
    this.#folder.inTurn(async () => {
      if (number === null || number !== this.number) return;
      try {
        await this.#show(number, get(`photos/${number}`));
      } catch (error) {
        if (number === this.number && !this.#display.look) this.#stage.showProblem(textOf(error));
      }
    });
  }

  /**
   * @param {number} number
   * @param {Promise<Look>} answer
   */
  async #show(number, answer) {
    if (number === this.number) this.#image ??= loadImage(`photos/${number}/photo`);
    const [look, image] = await Promise.all([answer, this.#image]);
    if (number !== this.number || !image) return;
    await this.#display.show(number, look, image);
    this.#describe();
  }

  #describe() {
    const [photo, look] = [this.#folder.photos[this.number ?? -1], this.#display.look];
    if (!photo) return;
    const isApproved = look?.isApproved ?? photo.isApproved;
    element("#photo-name").textContent = photo.name;
    showState(element("#photo-state"), { ...photo, isApproved });
    element("#position").textContent = `${this.#place + 1} of ${this.#order.length.toLocaleString("en")}`;
    element("#hint").textContent = isApproved ? APPROVED_HINT : (HINTS[this.#tool] ?? "");
    element("#brush-size").hidden = !this.#gestures.paints;
    find("#verdicts", HTMLFieldSetElement).disabled = isApproved || !look;
    button("#absent").ariaPressed = String(look?.marks.some((mark) => mark.tool === "absent") ?? false);
    button("#previous").disabled = this.#place === 0;
    button("#next").disabled = this.#place === this.#order.length - 1;
    Object.assign(button("#approve"), { hidden: isApproved, disabled: !look });
    button("#withdraw").hidden = !isApproved;
  }

  /** @param {string} tool */
  #choose(tool) {
    this.#tool = tool;
    this.#gestures.choose(/** @type {Tool | "move"} */ (tool));
    this.#describe();
  }

  /** @param {Mark} mark */
  #mark(mark) {
    if (!this.#display.look) return;
    this.#stage.setPending(mark, true);
    this.#send("mark", mark, () => this.#stage.setPending(mark, false));
  }

  /**
   * @param {string} action
   * @param {object} body
   * @param {() => void} [onAnswer]
   */
  #send(action, body, onAnswer) {
    const { number } = this;
    if (number === null) return;
    this.#folder.act(() => this.#show(number, post(`photos/${number}/${action}`, body)).finally(onAnswer));
  }

  #approve() {
    const [number, seen] = [this.number, this.#display.look];
    if (number === null || !seen) return;
    this.#folder.act(async () => {
      // A click that was still on its way counts. A mask that merely moved on after the key was pressed does not.
      const now = number === this.number ? this.#display.look : null;
      const { version } = now && JSON.stringify(now.marks) !== JSON.stringify(seen.marks) ? now : seen;
      await post("approve", { versions: { [number]: version } });
      if (number === this.number) this.#openNextUnchecked();
    });
  }

  #openNextUnchecked() {
    const next = this.#order.slice(this.#place + 1).find((number) => !this.#folder.photos[number]?.isApproved);
    if (next === undefined) tell("That was the last of these photos.");
    this.#navigate(next ?? null);
  }

  #withdraw() {
    const numbers = [this.number];
    this.#folder.act(() => post("withdraw", { numbers }));
  }
}
