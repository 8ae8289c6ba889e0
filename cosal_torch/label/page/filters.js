/** Which photos the grid lists. */

/** @import { Folder } from "./folder.js" */

import { find } from "./dom.js";
import { leastConfidentFirst, STATES } from "./states.js";

/**
 * Its choice stays, if it is still offered.
 * @param {HTMLSelectElement} select
 * @param {[value: string, name: string][]} choices
 */
function offer(select, choices) {
  const chosen = choices.some(([value]) => value === select.value) ? select.value : "";
  select.replaceChildren(new Option("All", ""), ...choices.map(([value, name]) => new Option(name, value)));
  select.value = chosen;
}

export class Filters {
  #group = find("#group-filter", HTMLSelectElement);
  #class = find("#class-filter", HTMLSelectElement);
  #state = find("#state-filter", HTMLSelectElement);
  #folder;

  /** @param {Folder} folder */
  constructor(folder) {
    this.#folder = folder;
    offer(
      this.#group,
      folder.listing.groups.map((name, place) => [String(place), name === "." ? "(top)" : name]),
    );
    offer(
      this.#state,
      Object.entries(STATES).map(([state, { name }]) => [state, name]),
    );
    this.#offerClasses();
    folder.onChange((changes) => Object.keys(changes.classes).length && this.#offerClasses());
  }

  /** The number of the one that is chosen, if any. */
  get group() {
    return this.#group.value ? Number(this.#group.value) : null;
  }

  /** @param {() => void} listener */
  onChange(listener) {
    for (const select of [this.#group, this.#class, this.#state]) select.addEventListener("change", listener);
  }

  /** The numbers of the photos that pass, in order. */
  listed() {
    const [group, name, state] = [this.group, this.#class.value, STATES[this.#state.value]];
    return this.#folder.photos
      .filter((photo) => (group === null || photo.group === group) && (!name || photo.classes.includes(name)))
      .filter((photo) => state?.holds(photo) ?? true)
      .sort(leastConfidentFirst)
      .map((photo) => photo.number);
  }

  #offerClasses() {
    offer(
      this.#class,
      [...new Set(this.#folder.classes.flat())].map((name) => [name, name]),
    );
  }
}
