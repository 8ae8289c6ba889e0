/** Fetching what the stage shows: at once a small mask, and then the exact one, or the view that was asked for. */

/** @import { Stage } from "./stage.js" */
/** @import { Look, View } from "./types.d.ts" */

import { loadImage } from "./api.js";
import { tell, textOf } from "./messages.js";

const PAUSE_MS = 300; // a large photo's exact mask is slow to draw, and between quick clicks would only be in the way

export class Display {
  /** @type {View} */
  #view = "classes";
  /** @type {{ number: number, look: Look, photo: HTMLImageElement } | null} */
  #shown = null;
  /** Counts requests, so that the answer to an earlier one is dropped. */
  #turn = 0;
  #stage;

  /** @param {Stage} stage */
  constructor(stage) {
    this.#stage = stage;
  }

  /** What is on show, which is what would be approved. */
  get look() {
    return this.#shown?.look ?? null;
  }

  clear() {
    this.#shown = null;
    this.#turn++;
    this.#stage.clear();
  }

  /** @param {View} view */
  async choose(view) {
    this.#view = view;
    if (this.#shown) await this.#show(this.#shown);
  }

  /**
   * @param {number} number
   * @param {Look} look
   * @param {HTMLImageElement} photo
   */
  async show(number, look, photo) {
    if (JSON.stringify(look) === JSON.stringify(this.look)) return;
    if (!this.#shown) this.#stage.viewport.fit(look.width, look.height);
    this.#shown = { number, look, photo };
    await this.#show(this.#shown);
  }

  /** @param {{ number: number, look: Look, photo: HTMLImageElement }} shown */
  async #show({ number, look, photo }) {
    const [turn, view] = [++this.#turn, this.#view];
    const preview = view === "photo" ? null : await loadImage(look.preview);
    if (turn !== this.#turn) return;
    this.#stage.showPhoto(photo);
    this.#stage.showMask(preview);
    this.#stage.showMarks(view === "classes" && !look.isApproved ? look.marks : []);
    this.#stage.element.ariaBusy = String(view !== "photo");
    const source = `photos/${number}/${view}?version=${look.version}&turn=${turn}`;
    if (view === "classes" && look.isSettled) setTimeout(() => this.#showExact(source, turn), PAUSE_MS);
    else if (view === "instances" || view === "cutout") this.#showExact(source, turn);
  }

  /**
   * @param {string} source
   * @param {number} turn
   */
  async #showExact(source, turn) {
    try {
      const image = turn === this.#turn && (await loadImage(source));
      if (!image || turn !== this.#turn) return;
      if (this.#view === "cutout") this.#stage.showPhoto(image, true);
      this.#stage.showMask(this.#view === "cutout" ? null : image);
      this.#stage.element.ariaBusy = "false";
    } catch (error) {
      if (turn === this.#turn) tell(textOf(error));
    }
  }
}
