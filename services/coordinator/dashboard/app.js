// Shows the page that the URL names, to a caller whom the coordinator knows.

import { SignInNeeded, call, hasToken, session, setToken } from "./api.js";
import { el, fill, problem } from "./dom.js";
import { ago } from "./format.js";
import { cluster } from "./pages/cluster.js";
import { overview } from "./pages/overview.js";
import { process } from "./pages/process.js";
import { processes } from "./pages/processes.js";
import { table } from "./pages/table.js";
import { tables } from "./pages/tables.js";
import { empty, heading } from "./widgets.js";

/** @type {Map<string, [Page, string]>} Each page, and the section that it belongs to. */
const PAGES = new Map([
  ["", [overview, ""]],
  ["processes", [processes, "processes"]],
  ["process", [process, "processes"]],
  ["tables", [tables, "tables"]],
  ["table", [table, "tables"]],
  ["cluster", [cluster, "cluster"]],
]);
const main = /** @type {HTMLElement} */ (document.querySelector("main"));
const caller = /** @type {HTMLElement} */ (document.getElementById("caller"));

function showPage() {
  if (!session.role) return;
  const [, name, search] = /^#?\/?([^?]*?)\/?(\?.*)?$/.exec(location.hash) ?? [];
  const [page, section] = PAGES.get(name) ?? [
    () => [heading("Not found"), empty("The dashboard has no such page.")],
    null,
  ];
  const focusedId = document.activeElement?.id;
  fill(main, page(new URLSearchParams(search)));
  for (const link of document.querySelectorAll("header nav a")) {
    link.ariaCurrent = link.getAttribute("href") === `#/${section}` ? "page" : null;
  }
  const title = main.querySelector("h1");
  document.title = `${title?.textContent} · icesweep`;
  ((focusedId && document.getElementById(focusedId)) || title)?.focus();
}

/** @param {Child} [refusal] */
function showSignIn(refusal) {
  session.role = "";
  const token = el("input", { id: "token", type: "password", required: true, autocomplete: "current-password" });
  /** @param {Event} event */
  function submit(event) {
    event.preventDefault();
    setToken(token.value);
    void start();
  }
  const field = el("div", { class: "field" }, el("label", { for: "token" }, "Token"), token);
  const hint = el("p", { class: "quiet" }, "Use a viewer, operator or admin token. It is kept in this tab only.");
  fill(
    main,
    el(
      "form",
      { class: "card narrow", submit },
      heading("Sign in"),
      refusal,
      field,
      hint,
      el("button", { class: "primary" }, "Sign in"),
    ),
  );
  fill(caller, []);
  token.focus();
}

async function start() {
  try {
    const { name, role } = await call("GetCaller");
    session.role = role;
    const signOut = el("button", { click: () => (setToken(""), start()) }, "Sign out");
    fill(caller, role !== "unrestricted" && [`${name} (${role}) `, signOut]);
    showPage();
  } catch (error) {
    const isFirstVisit = error instanceof SignInNeeded && error.message.includes("bearer token");
    showSignIn(!isFirstVisit && problem(error));
    if (!(error instanceof SignInNeeded) && !hasToken())
      fill(main, [heading("No answer"), problem(error), el("button", { click: start }, "Try again")]);
  }
}

addEventListener("hashchange", showPage);
addEventListener(
  "signinneeded",
  () => session.role && showSignIn(problem("The coordinator no longer takes your token.")),
);
setInterval(() => {
  for (const time of document.querySelectorAll("time")) time.textContent = ago(time.dateTime);
}, 1000);
void start();
