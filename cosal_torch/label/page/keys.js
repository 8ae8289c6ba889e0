/** A button's `data-key` lists the keys that press it, and the first is shown on it. So no key goes unlisted. */

const IS_APPLE = /Mac|iPhone|iPad/.test(navigator.userAgent);
const SYMBOLS = new Map([
  ["ArrowLeft", "←"],
  ["ArrowRight", "→"],
  ["Escape", "Esc"],
  ["Backspace", "⌫"],
]);

/** @param {ParentNode} parent */
const keyedButtons = (parent) => [...parent.querySelectorAll("button")].filter((one) => one.dataset.key);

/** @param {HTMLButtonElement} button */
const keysOf = (button) => button.dataset.key?.split(" ") ?? [];

/** @param {KeyboardEvent} event */
function nameOf(event) {
  const key = event.key.length === 1 ? event.key.toUpperCase() : event.key;
  const isAltGraph = event.getModifierState("AltGraph"); // which Windows reports as Ctrl and Alt
  if (isAltGraph || !(event.ctrlKey || event.metaKey)) return key;
  return `Ctrl+${event.shiftKey ? "Shift+" : ""}${key}`;
}

/** @param {EventTarget | null} target */
export const isForTyping = (target) =>
  target instanceof HTMLInputElement && target.type !== "checkbox" && target.checkVisibility();

/** @param {ParentNode} parent */
export function showKeys(parent) {
  for (const button of keyedButtons(parent)) {
    const [key = ""] = keysOf(button);
    const shown = document.createElement("kbd");
    shown.textContent = SYMBOLS.get(key) ?? key.replace("Ctrl+", IS_APPLE ? "⌘" : "Ctrl ");
    shown.ariaHidden = "true";
    button.ariaKeyShortcuts = key.replace("Ctrl", IS_APPLE ? "Meta" : "Control");
    button.append(shown);
  }
}

export function listenForKeys() {
  showKeys(document);
  addEventListener("keydown", (event) => {
    if (isForTyping(event.target) || (event.altKey && event.key.startsWith("Arrow"))) return;
    const buttons = keyedButtons(document.querySelector("dialog[open]") ?? document);
    const pressed = buttons.find((one) => keysOf(one).includes(nameOf(event)) && one.checkVisibility());
    if (!pressed) return;
    event.preventDefault();
    // A key that is held a little long must not approve photos unseen.
    if (!(event.repeat && pressed.classList.contains("primary"))) pressed.click();
  });
}
