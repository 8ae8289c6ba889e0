/** The dialog that writes the data set, the cut-outs and the fitted object. */

/** @import { Filters } from "./filters.js" */
/** @import { Folder } from "./folder.js" */

import { post } from "./api.js";
import { element, find, onClick } from "./dom.js";
import { tell, textOf } from "./messages.js";

/** @param {FormData} form */
const dataSetOptions = (form) => ({
  export: form.getAll("export"),
  save: form.getAll("save"),
  val: form.has("export") ? Number(form.get("val")) / 100 : 0,
  approved_only: form.has("approved-only"),
});

/** @param {FormData} form */
const cutoutOptions = (form) => ({
  save: ["cutouts"],
  trim: form.has("trim"),
  background: String(form.get("background")).trim() || null,
  canvas: String(form.get("canvas")).trim() || null,
  format: form.has("jpeg") ? "jpeg" : "png",
});

export class Exporting {
  #dialog = find("#exporting", HTMLDialogElement);
  #isAwaited = false;
  #folder;

  /**
   * @param {Folder} folder
   * @param {Filters} filters
   */
  constructor(folder, filters) {
    this.#folder = folder;
    element("#out-folder").textContent = folder.listing.out;
    onClick("#open-export", () => {
      const group = folder.listing.groups[filters.group ?? -1];
      element("#fitted-scope").textContent = group ? `the group ${group}` : "these photos";
      this.#dialog.showModal();
    });
    this.#onSubmit("#data-set", (form) => this.#startJob(dataSetOptions(form)));
    this.#onSubmit("#cutouts", (form) => this.#startJob(cutoutOptions(form)));
    this.#onSubmit("#fitted", async () => this.#say(`Saved ${await post("fit", { group: filters.group })}`));
    folder.onChange(() => this.#followJob());
  }

  /**
   * @param {string} selector
   * @param {(form: FormData) => Promise<void>} write
   */
  #onSubmit(selector, write) {
    const form = find(selector, HTMLFormElement);
    form.addEventListener("submit", (event) => {
      event.preventDefault();
      this.#say("Working…");
      this.#folder.act(() => write(new FormData(form)).catch((error) => this.#say(textOf(error), true)));
    });
  }

  /** @param {object} options */
  async #startJob(options) {
    await post("export", { ...options, overwrite: find("#overwrite", HTMLInputElement).checked });
    this.#isAwaited = true;
  }

  #followJob() {
    const { isRunning, hasFailed, lines, done, total } = this.#folder.status.export;
    Object.assign(element("#export-progress"), { hidden: !isRunning, max: total || 1, value: done });
    for (const button of this.#dialog.querySelectorAll(".export button")) button.toggleAttribute("disabled", isRunning);
    if (this.#isAwaited && !isRunning) this.#say(lines.join("\n"), hasFailed);
    this.#isAwaited = isRunning;
  }

  /**
   * @param {string} text
   * @param {boolean} [isError]
   */
  #say(text, isError = false) {
    const outcome = element("#export-outcome");
    outcome.textContent = text;
    outcome.classList.toggle("error", isError);
    if (!this.#dialog.open) tell(text, true);
  }
}
