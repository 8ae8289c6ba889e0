/** The page's copy of the folder, which follows the server's. Nothing is kept only here, so a reload loses nothing. */

/** @import { Changes, Listing, Photo, Status } from "./types.d.ts" */

import { get } from "./api.js";
import { element } from "./dom.js";
import { complain, dismiss, textOf } from "./messages.js";

const BUSY_MS = 250;
const IDLE_MS = 1000;

export class Folder {
  /** @type {Photo[]} */
  photos = [];
  /** @type {string[][]} Each group's, with its own first. */
  classes = [];
  /** @type {Status} */
  status;
  /** @type {((changes: Changes) => void)[]} */
  #listeners = [];
  /** @type {Promise<unknown>} */
  #steps = Promise.resolve();
  #timer = 0;

  /**
   * @param {Listing} listing
   * @param {Changes} first
   */
  constructor(listing, first) {
    this.listing = listing;
    this.status = first;
    this.#apply(first);
  }

  static async load() {
    return new Folder(await get("folder"), await get("changes"));
  }

  /** @param {(changes: Changes) => void} listener */
  onChange(listener) {
    this.#listeners.push(listener);
  }

  /** Catch up now, and go on doing so. */
  async follow() {
    const banner = element("#connection");
    try {
      const changes = await get(`changes?since=${this.status.revision}`);
      banner.hidden = true;
      if (changes.revision >= this.status.revision) this.#apply(changes);
    } catch (error) {
      banner.textContent = `${textOf(error)} All that you did until then is saved.`;
      banner.hidden = false;
    }
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.follow(), this.status.due || this.status.export.isRunning ? BUSY_MS : IDLE_MS);
  }

  /**
   * Run a task after those before it, so that answers come in the order of the clicks.
   * @param {() => Promise<unknown>} task
   */
  inTurn(task) {
    this.#steps = this.#steps.then(task).catch(complain);
    return this.#steps;
  }

  /**
   * A step that the user took.
   * @param {() => Promise<unknown>} step
   */
  async act(step) {
    dismiss();
    await this.inTurn(step);
    await this.follow();
  }

  /** @param {Changes} changes */
  #apply(changes) {
    this.status = changes;
    Object.assign(this.classes, changes.classes);
    for (const row of changes.photos) {
      const [name, group] = this.listing.photos[row.number] ?? ["", 0];
      this.photos[row.number] = { ...row, name, group };
    }
    for (const listener of this.#listeners) listener(changes);
  }
}
