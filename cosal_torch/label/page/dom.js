/** Finding and filling elements. Names are only ever set as text. */

/**
 * @template {Element} Found
 * @param {string} selector
 * @param {new () => Found} type
 * @param {ParentNode} [within]
 */
export function find(selector, type, within = document) {
  const found = within.querySelector(selector);
  if (!(found instanceof type)) throw new TypeError(`the page has no ${type.name} at ${selector}`);
  return found;
}

/**
 * @param {string} selector
 * @param {ParentNode} [within]
 */
export const element = (selector, within) => find(selector, HTMLElement, within);

/** @param {string} selector */
export const button = (selector) => find(selector, HTMLButtonElement);

/**
 * @param {string} selector
 * @param {() => unknown} action
 */
export const onClick = (selector, action) => button(selector).addEventListener("click", () => action());

/**
 * @param {number} number
 * @param {string} noun
 */
export const counted = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;

/**
 * Make the buttons in an element a choice of one.
 * @param {string} selector
 * @param {string} first
 * @param {(value: string) => void} onChoice
 * @returns {(value: string) => void} shows another as chosen
 */
export function choiceOf(selector, first, onChoice) {
  const parent = element(selector);
  const show = (/** @type {string} */ value) => {
    for (const one of parent.querySelectorAll("button")) one.ariaPressed = String(one.value === value);
  };
  parent.addEventListener("click", ({ target }) => {
    const chosen = target instanceof Element ? target.closest("button") : null;
    if (!chosen) return;
    show(chosen.value);
    onChoice(chosen.value);
  });
  show(first);
  return show;
}
