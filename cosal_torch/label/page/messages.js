/** Telling the user what went wrong, or what was done. */

import { ConnectionLost } from "./api.js";
import { element } from "./dom.js";

const NOTE_MS = 5000;
const message = element("#message");
let timer = 0;

export function dismiss() {
  message.hidden = true;
}

/**
 * @param {string} text
 * @param {boolean} [stays] until it is clicked, or the next step is taken
 */
export function tell(text, stays = false) {
  clearTimeout(timer);
  message.textContent = text;
  message.hidden = false;
  if (!stays) timer = setTimeout(dismiss, NOTE_MS);
}

/** @param {unknown} error */
export const textOf = (error) => (error instanceof Error ? error.message : String(error));

/** @param {unknown} error of a step that the user took */
export function complain(error) {
  tell(error instanceof ConnectionLost ? `Not saved. ${error.message}` : textOf(error), true);
}

message.addEventListener("click", dismiss);
