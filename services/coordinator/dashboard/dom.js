// Builds elements. Text only ever becomes a text node, so no table's name or error can be taken for markup.

import { SignInNeeded } from "./api.js";

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Record<string, string | boolean | ((event: Event) => unknown)>} [attributes] A function listens for its event.
 * @param {Child[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function el(tag, attributes = {}, ...children) {
  const element = document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, children);
}

/**
 * @template {Element} Parent
 * @param {Parent} parent
 * @param {Child} children
 */
export function fill(parent, children) {
  parent.replaceChildren(...nodes(children));
  return parent;
}

/**
 * @param {Child} child
 * @returns {(Node | string)[]}
 */
function nodes(child) {
  if (Array.isArray(child)) return child.flatMap(nodes);
  if (child === false || child === null || child === undefined) return [];
  return [child instanceof Node ? child : String(child)];
}

/**
 * @param {string} page
 * @param {Texts} [query] Empty values are left out.
 */
export function url(page, query = {}) {
  const search = new URLSearchParams(Object.entries(query).filter(([, value]) => value)).toString();
  return `#/${page}${search && "?"}${search}`;
}

/** @param {unknown} error */
export function problem(error) {
  return el("p", { class: "notice bad", role: "alert" }, error instanceof Error ? error.message : String(error));
}

/**
 * A part of the page that loads, and then keeps itself fresh for as long as it is shown.
 * @template Data
 * @param {() => Promise<Data>} load
 * @param {(data: Data) => Child} render
 * @param {number} [seconds] Between loads. 0 for only one.
 */
export function live(load, render, seconds = 2) {
  const warning = el("div");
  const content = el("div", { class: "stack" }, el("p", { class: "quiet" }, "Loading…"));
  const region = el("div", {}, warning, content);
  let shown = "";
  async function refresh() {
    try {
      const data = await load();
      const text = JSON.stringify(data);
      if (text !== shown) keepingFocus(content, () => fill(content, render(data)));
      shown = text;
      fill(warning, []);
    } catch (error) {
      if (error instanceof SignInNeeded) return void dispatchEvent(new Event("signinneeded"));
      // What was last known stays, under the warning.
      if (!shown) fill(content, []);
      if (warning.textContent !== problem(error).textContent) fill(warning, problem(error));
    }
    if (seconds) later();
  }
  function later() {
    setTimeout(() => region.isConnected && (document.hidden ? later() : refresh()), seconds * 1000);
  }
  void refresh();
  return region;
}

/**
 * @param {HTMLElement} region
 * @param {() => unknown} change
 */
function keepingFocus(region, change) {
  /** @param {Element} element */
  const key = (element) => element.getAttribute("href") ?? element.textContent;
  const focused = document.activeElement;
  const twins = () => [...region.querySelectorAll("a, button")].filter((one) => focused && key(one) === key(focused));
  const place = focused ? twins().indexOf(focused) : -1;
  change();
  const successor = twins()[place];
  if (successor instanceof HTMLElement) successor.focus({ preventScroll: true });
}
