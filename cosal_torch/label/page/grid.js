/** The overview: its order, its selection and its keys. */

/** @import { Filters } from "./filters.js" */
/** @import { Folder } from "./folder.js" */

import { post } from "./api.js";
import { button, counted, element, onClick } from "./dom.js";
import { tell } from "./messages.js";
import { Tiles } from "./tiles.js";

const REORDER_MS = 1000; // tiles that moved at every change could not be aimed at
const APPROVED_PER_REQUEST = 8;

export class Grid {
  /** @type {number[]} The photos that pass the filters, in order. */
  listed = [];
  /** @type {Set<number>} */
  #selected = new Set();
  /** @type {number | null} The one that keys act on. */
  #current = null;
  #scroller = element("#scroller");
  #reorderTimer = 0;
  #folder;
  #filters;
  #tiles;
  #open;

  /**
   * @param {Folder} folder
   * @param {Filters} filters
   * @param {(number: number) => void} open
   */
  constructor(folder, filters, open) {
    this.#folder = folder;
    this.#filters = filters;
    this.#open = open;
    this.#tiles = new Tiles(folder.photos);
    folder.onChange((changes) => changes.photos.length && this.#follow());
    filters.onChange(() => {
      this.#scroller.scrollTop = 0;
      this.#deselect();
    });
    new ResizeObserver(() => this.#draw()).observe(this.#scroller);
    this.#scroller.addEventListener("scroll", () => this.#draw());
    this.#scroller.addEventListener("click", (event) => this.#onClick(event));
    addEventListener("keydown", (event) => this.#onKey(event));
    onClick("#select-all", () => this.#select(this.listed));
    onClick("#select-none", () => this.#deselect());
    onClick("#approve-selected", () => this.#approve());
    onClick("#withdraw-selected", () => this.#withdraw());
    this.#reorder();
  }

  /** @param {number | null} current */
  show(current) {
    this.#current = current;
    this.#reorder();
    this.#scroller.focus();
  }

  /** The selected photos, or else the current one. */
  get #chosen() {
    const numbers = this.#selected.size ? [...this.#selected] : [this.#current ?? -1];
    return numbers.flatMap((number) => this.#folder.photos[number] ?? []);
  }

  get #approvable() {
    return this.#chosen.filter((photo) => !photo.isApproved && photo.version !== null);
  }

  #follow() {
    this.#draw();
    this.#reorderTimer ||= setTimeout(() => {
      this.#reorderTimer = 0;
      if (!this.#selected.size) this.#reorder();
    }, REORDER_MS);
  }

  #reorder() {
    this.listed = this.#filters.listed();
    if (!this.listed.includes(this.#current ?? -1)) this.#current = null;
    this.#draw();
  }

  #draw() {
    this.#tiles.draw(this.listed, this.#selected, this.#current);
    const shown = counted(this.listed.length, "photo");
    element("#shown").textContent = this.#selected.size ? `${this.#selected.size} of ${shown}` : shown;
    element("#no-photos").hidden = this.listed.length > 0;
    button("#select-all").hidden = this.#selected.size > 0;
    button("#select-none").hidden = !this.#selected.size;
    button("#withdraw-selected").hidden = !this.#chosen.some((photo) => photo.isApproved);
    button("#approve-selected").disabled = !this.#approvable.length;
  }

  /** @param {number[]} numbers */
  #select(numbers) {
    for (const number of numbers) this.#selected.add(number);
    this.#draw();
  }

  #deselect() {
    this.#selected.clear();
    this.#reorder();
  }

  /** @param {number} number */
  #toggle(number) {
    this.#current = number;
    if (!this.#selected.delete(number)) this.#selected.add(number);
    this.#draw();
  }

  /** @param {number} number */
  #selectUpTo(number) {
    const ends = [this.#current ?? number, number].map((one) => this.listed.indexOf(one));
    this.#current = number;
    this.#select(this.listed.slice(Math.min(...ends), Math.max(...ends) + 1));
  }

  /** @param {MouseEvent} event */
  #onClick({ target, shiftKey, ctrlKey, metaKey }) {
    const tile = target instanceof Element ? target.closest(".tile") : null;
    if (!(tile instanceof HTMLElement)) return;
    const number = Number(tile.dataset.number);
    if (shiftKey) this.#selectUpTo(number);
    else if (ctrlKey || metaKey || target === element(".tick", tile)) this.#toggle(number);
    else this.#open(number);
  }

  /** @param {KeyboardEvent} event */
  #onKey(event) {
    const { target, key } = event;
    const isOurs = target === document.body || (target instanceof Node && this.#scroller.contains(target));
    if (!isOurs || !this.#scroller.checkVisibility()) return;
    const { columns } = this.#tiles;
    const step = { ArrowLeft: -1, ArrowRight: 1, ArrowUp: -columns, ArrowDown: columns }[key];
    const number = this.#current ?? this.listed[0];
    if (number === undefined) return;
    if (step) this.#move(step, event.shiftKey);
    else if (key === "Enter") this.#open(number);
    else if (key === " ") this.#toggle(number);
    else return;
    event.preventDefault();
  }

  /**
   * @param {number} step
   * @param {boolean} [selects]
   */
  #move(step, selects = false) {
    const place = this.#current === null ? 0 : this.listed.indexOf(this.#current) + step;
    const number = this.listed[place];
    if (number === undefined) return;
    if (selects) this.#selectUpTo(number);
    this.#current = number;
    this.#tiles.reveal(place);
    this.#draw();
  }

  /** The versions are those on show now, whatever the first approvals go on to teach. */
  #approve() {
    const versions = this.#approvable.map((photo) => [photo.number, photo.version]);
    if (!this.#selected.size) this.#move(1);
    this.#selected.clear();
    this.#draw();
    this.#folder.act(async () => {
      for (let done = 0; done < versions.length; done += APPROVED_PER_REQUEST) {
        if (done) tell(`Approving: ${done} of ${versions.length}. Keep this tab open.`, true);
        const some = Object.fromEntries(versions.slice(done, done + APPROVED_PER_REQUEST));
        await post("approve", { versions: some, joinsLastStep: done > 0 });
      }
      tell(`Approved ${counted(versions.length, "photo")}.`);
    });
  }

  #withdraw() {
    const numbers = this.#chosen.map((photo) => photo.number);
    this.#deselect();
    this.#folder.act(() => post("withdraw", { numbers }));
  }
}
