/** The grid's tiles. Only those in sight exist, so it takes no longer to scroll for having more photos. */

/** @import { Photo } from "./types.d.ts" */

import { element, find } from "./dom.js";
import { showState } from "./states.js";

const LEAST_WIDTH = 210;
const PICTURE_SHAPE = 0.7;
const CAPTION_HEIGHT = 34;
const SPARE_ROWS = 1;
const SETTLING_MS = 80; // tiles that only fly past are not fetched

/**
 * @param {HTMLElement} tile
 * @param {Photo} photo
 */
function describe(tile, photo) {
  const isRated = photo.confidence !== null && !photo.isApproved && photo.classes.length > 0;
  element(".name", tile).textContent = tile.title = photo.name;
  element(".confidence", tile).textContent = isRated ? `${Math.round(100 * (photo.confidence ?? 0))}%` : "";
  element(".problem", tile).textContent = photo.problem;
  showState(element(".badge", tile), photo);
}

export class Tiles {
  columns = 1;
  #scroller = element("#scroller");
  #sheet = element("#tiles");
  #template = find("#tile", HTMLTemplateElement);
  /** @type {Map<number, HTMLElement>} */
  #present = new Map();
  #rowHeight = 1;
  #timer = 0;
  #photos;

  /** @param {Photo[]} photos */
  constructor(photos) {
    this.#photos = photos;
  }

  /**
   * @param {number[]} listed
   * @param {Set<number>} selected
   * @param {number | null} current
   */
  draw(listed, selected, current) {
    if (!this.#sheet.clientWidth) return;
    const width = this.#measure(listed.length);
    const { scrollTop, clientHeight } = this.#scroller;
    const first = Math.max(0, Math.floor(scrollTop / this.#rowHeight) - SPARE_ROWS) * this.columns;
    const end = (Math.ceil((scrollTop + clientHeight) / this.#rowHeight) + SPARE_ROWS) * this.columns;
    const inSight = listed.slice(first, end);
    this.#dropAllBut(new Set(inSight));
    for (const [offset, number] of inSight.entries()) {
      const [tile, photo, place] = [this.#tileOf(number), this.#photos[number], first + offset];
      if (photo) describe(tile, photo);
      tile.style.translate = `${(place % this.columns) * width}px ${this.#topOf(place)}px`;
      tile.ariaSelected = String(selected.has(number));
      tile.ariaPosInSet = String(place + 1);
      tile.classList.toggle("current", number === current);
    }
    this.#scroller.ariaActiveDescendantElement = this.#present.get(current ?? -1) ?? null;
    clearTimeout(this.#timer);
    this.#timer = setTimeout(() => this.#fetchPictures(), SETTLING_MS);
  }

  /** @param {number} place among those listed */
  reveal(place) {
    const top = this.#topOf(place);
    const least = top + this.#rowHeight + CAPTION_HEIGHT - this.#scroller.clientHeight;
    this.#scroller.scrollTop = Math.min(top, Math.max(this.#scroller.scrollTop, least));
  }

  /** @param {number} place */
  #topOf(place) {
    return Math.floor(place / this.columns) * this.#rowHeight;
  }

  /**
   * @param {number} count
   * @returns the width of a tile
   */
  #measure(count) {
    this.columns = Math.max(1, Math.floor(this.#sheet.clientWidth / LEAST_WIDTH));
    const width = Math.floor(this.#sheet.clientWidth / this.columns);
    this.#rowHeight = Math.round(width * PICTURE_SHAPE) + CAPTION_HEIGHT;
    this.#sheet.style.setProperty("--tile-width", `${width}px`);
    this.#sheet.style.setProperty("--tile-height", `${this.#rowHeight}px`);
    this.#sheet.style.height = `${Math.ceil(count / this.columns) * this.#rowHeight}px`;
    return width;
  }

  /** @param {Set<number>} kept */
  #dropAllBut(kept) {
    for (const [number, tile] of this.#present) {
      if (kept.has(number)) continue;
      element("img", tile).removeAttribute("src"); // which cancels its request
      tile.remove();
      this.#present.delete(number);
    }
  }

  /** @param {number} number */
  #tileOf(number) {
    let tile = this.#present.get(number);
    if (!tile) {
      tile = element(".tile", document.importNode(this.#template.content, true));
      tile.dataset.number = String(number);
      this.#present.set(number, this.#sheet.appendChild(tile));
    }
    return tile;
  }

  #fetchPictures() {
    for (const [number, tile] of this.#present) {
      const [image, photo] = [element("img", tile), this.#photos[number]];
      const source = `photos/${number}/thumbnail?picture=${photo?.picture}`;
      if (photo?.problem) image.removeAttribute("src");
      else if (image.getAttribute("src") !== source) image.setAttribute("src", source);
    }
  }
}
