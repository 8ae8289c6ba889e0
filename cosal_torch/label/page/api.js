/** Talking to the server. Addresses are relative, so each carries the token that the page's own has. */

export class ConnectionLost extends Error {}

const FORBIDDEN = 403;

/**
 * @param {string} path
 * @param {RequestInit} [options]
 */
async function request(path, options) {
  const response = await fetch(path, options).catch(() => {
    throw new ConnectionLost("The connection to cosal label is lost.");
  });
  if (response.ok) return response;
  const text = await response.text();
  throw response.status === FORBIDDEN ? new ConnectionLost(text) : new Error(text);
}

/** @param {string} path */
export async function get(path) {
  return (await request(path)).json();
}

/**
 * @param {string} path
 * @param {object} [body]
 */
export async function post(path, body = {}) {
  const headers = { "Content-Type": "application/json" };
  return (await request(path, { method: "POST", headers, body: JSON.stringify(body) })).json();
}

/** @param {string} source */
export async function loadImage(source) {
  const image = new Image();
  image.src = source;
  try {
    await image.decode();
  } catch {
    await request(source); // an image cannot say why it failed, but this does
    throw new Error("The browser could not show that picture.");
  }
  return image;
}
