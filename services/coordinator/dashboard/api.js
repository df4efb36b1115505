// Calls to the coordinator. The token travels in a header, never in a cookie, so no other site can spend it.

const TOKEN_KEY = "icesweep-token";

export const session = { role: "" };

export class SignInNeeded extends Error {}

/** @param {string} token Empty to sign out. */
export function setToken(token) {
  sessionStorage.setItem(TOKEN_KEY, token.trim());
}

export function hasToken() {
  return Boolean(sessionStorage.getItem(TOKEN_KEY));
}

/**
 * @template {keyof Answers} Method
 * @param {Method} method
 * @param {object} [request]
 * @returns {Promise<Answers[Method]>}
 */
export async function call(method, request = {}) {
  const headers = new Headers({ "Content-Type": "application/json" });
  if (hasToken()) headers.set("Authorization", `Bearer ${encodeOdd(sessionStorage.getItem(TOKEN_KEY) ?? "")}`);
  const response = await fetch(`api/${method}`, { method: "POST", headers, body: JSON.stringify(request) }).catch(
    () => {
      throw new Error("The coordinator does not answer.");
    },
  );
  if (response.ok) return response.json();
  const isJson = response.headers.get("Content-Type") === "application/json";
  const message = isJson ? (await response.json()).message : await response.text();
  throw response.status === 401 ? new SignInNeeded(message) : new Error(message);
}

/**
 * A header cannot hold every character. No real token has such a one, so it need only be refused in the usual way.
 * @param {string} token
 */
function encodeOdd(token) {
  return token.replace(/[^!-~]/g, "?");
}
