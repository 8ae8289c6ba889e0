/** The classes of the open photo's group: choosing, adding and renaming them. */

/** @import { Folder } from "./folder.js" */

import { post } from "./api.js";
import { colourOf } from "./colours.js";
import { choiceOf, element, find, onClick } from "./dom.js";
import { showKeys } from "./keys.js";
import { textOf } from "./messages.js";

const DIGIT_KEYS = 9;

/**
 * @param {string} name
 * @param {number} place
 */
function buttonFor(name, place) {
  const [button, text] = [document.createElement("button"), document.createElement("span")];
  Object.assign(button, { type: "button", value: name, title: name });
  if (place < DIGIT_KEYS) button.dataset.key = String(place + 1);
  button.style.setProperty("--colour", colourOf(place + 1));
  text.textContent = name;
  button.append(text);
  return button;
}

export class Classes {
  #group = 0;
  #chosen = "";
  /** @type {string | undefined} The class that is being renamed, unless one is being added. */
  #renamed;
  #dialog = find("#naming", HTMLDialogElement);
  #input = find("#class-name", HTMLInputElement);
  #showChosen = choiceOf("#classes", "", (name) => {
    this.#chosen = name;
  });
  #folder;

  /** @param {Folder} folder */
  constructor(folder) {
    this.#folder = folder;
    folder.onChange((changes) => this.#group in changes.classes && this.show(this.#group));
    onClick("#add-class", () => this.#ask("Add a class", undefined));
    onClick("#rename-class", () => this.#ask("Rename the class", this.chosen));
    element("#naming-form").addEventListener("submit", (event) => {
      event.preventDefault();
      this.#save();
    });
  }

  get #names() {
    return this.#folder.classes[this.#group] ?? [];
  }

  get chosen() {
    return this.#names.includes(this.#chosen) ? this.#chosen : (this.#names[0] ?? "");
  }

  /** @param {string | undefined} label */
  colourOf(label) {
    return colourOf(1 + Math.max(0, this.#names.indexOf(label ?? "")));
  }

  /** @param {number} group */
  show(group) {
    this.#group = group;
    const list = element("#classes");
    list.replaceChildren(...this.#names.map(buttonFor));
    showKeys(list);
    this.#showChosen(this.chosen);
  }

  /**
   * @param {string} title
   * @param {string | undefined} renamed
   */
  #ask(title, renamed) {
    this.#renamed = renamed;
    element("#naming-title").textContent = title;
    element("#naming-error").textContent = "";
    this.#input.value = renamed ?? "";
    this.#dialog.showModal();
    this.#input.select();
  }

  async #save() {
    const name = this.#input.value.trim();
    try {
      await post("classes", { group: this.#group, name, old: this.#renamed });
      this.#chosen = name;
      await this.#folder.follow();
      await this.#folder.inTurn(async () => this.#dialog.close()); // once the open photo has its new name
    } catch (error) {
      element("#naming-error").textContent = textOf(error);
    }
  }
}
