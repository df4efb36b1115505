// The buttons that change something. Each first says what it will do. The coordinator checks the role again.

import { call, session } from "./api.js";
import { el, fill, problem, url } from "./dom.js";
import { counted, size } from "./format.js";
import { ACTIONS, facts, scopeOf } from "./widgets.js";

const USUAL_ACTION = "expire-snapshots";
const ROWS = Object.fromEntries(ACTIONS.map((row) => [row.name, row]));

/**
 * @param {string} label
 * @param {() => Promise<void> | void} click
 */
function button(label, click) {
  const isAllowed = session.role !== "viewer";
  /** @param {unknown} error */
  const tell = (error) => confirm(label, problem(error), "");
  const press = () => Promise.resolve().then(click).catch(tell);
  return el(
    "button",
    { click: press, disabled: !isAllowed, title: !isAllowed && "This needs the operator role" },
    label,
  );
}

/**
 * @param {string} title
 * @param {Child} body
 * @param {string} verb Empty for a message.
 * @param {(requestId: string) => Promise<Process | ClusterStatus>} [deed] Given one id, however often it is tried.
 */
function confirm(title, body, verb, deed) {
  const requestId = crypto.getRandomValues(new BigUint64Array(2)).join("-");
  const failure = el("div");
  async function proceed() {
    go.disabled = true;
    try {
      const result = await deed?.(requestId);
      dialog.close();
      if (result && "processId" in result) location.hash = url("process", { id: result.processId });
    } catch (error) {
      fill(failure, problem(error));
      go.disabled = false;
    }
  }
  const go = el("button", { class: "primary", click: proceed }, verb);
  const back = el("button", { autofocus: true, click: () => dialog.close() }, "Go back");
  /** @type {HTMLDialogElement} */
  const dialog = el(
    "dialog",
    { "aria-label": title, close: () => dialog.remove() },
    el("h2", {}, title),
    body,
    failure,
  );
  dialog.append(el("div", { class: "row end" }, back, verb && go));
  document.body.append(dialog);
  dialog.showModal();
}

/**
 * @param {string} table
 * @param {string} action
 * @param {Texts} [overrides]
 * @returns {Promise<Child>}
 */
async function terms(table, action, overrides = {}) {
  const { settings } = await call("GetEffectiveSettings", { target: table, fresh: true });
  /** @param {string} name */
  const value = (name) => overrides[name] ?? settings.find((setting) => setting.name === name)?.value ?? "";
  const names = Object.keys(overrides).length
    ? Object.keys(overrides).filter((name) => name.includes("."))
    : ROWS[action].settings;
  const trash = value("trash.retention");
  const fate = /[1-9]/.test(trash)
    ? `Files stay in the trash for ${trash}, and can be restored until then.`
    : "There is no trash: deleted files cannot be restored.";
  return [
    facts(names.map((name) => [name, value(name) || "not set"])),
    ROWS[action].deletesFiles && el("p", { class: "notice" }, fate),
  ];
}

/** @param {string} table */
export function runControls(table) {
  const choice = el(
    "select",
    { "aria-label": "Action" },
    ACTIONS.filter((row) => row.isCleanup).map(({ name }) => el("option", { selected: name === USUAL_ACTION }, name)),
  );
  const dryRun = button("Dry run", () => {
    const action = choice.value;
    const text = `This lists what ${action} would do to ${table}, and saves that as a plan. It deletes nothing.`;
    confirm(`Plan ${action}?`, el("p", {}, text), "Make a plan", (requestId) =>
      call("SubmitProcess", { table, action, dryRun: true, requestId }),
    );
  });
  const run = button("Run", async () => {
    const action = choice.value;
    const text = `On ${table}, this ${ROWS[action].effect}. A dry run would list the files first.`;
    const body = [el("p", {}, text), await terms(table, action)];
    confirm(`Run ${action}?`, body, "Run now", (requestId) => call("SubmitProcess", { table, action, requestId }));
  });
  return [choice, dryRun, run];
}

/** @param {Process} process */
export function processControls({ processId, table, processType, finishTime, status, summary, processParameters }) {
  const action = processType.toLowerCase();
  const cancel = button("Cancel", () => {
    const text = `This stops ${action} on ${table} after its current batch. Files that it has deleted stay deleted.`;
    confirm("Cancel this process?", el("p", {}, text), "Cancel the process", () =>
      call("CancelProcess", { processId }),
    );
  });
  const apply = button("Apply plan", async () => {
    const files = `${counted(summary["files-planned"] ?? 0, "file")} (${size(summary["bytes-planned"] ?? summary["bytes-to-rewrite"])})`;
    const also = [
      Number(summary["snapshots-planned"]) > 0 && `, and ${counted(summary["snapshots-planned"], "snapshot")}`,
      Number(summary["rows-planned"]) > 0 && `, with ${counted(summary["rows-planned"], "row")}`,
      Boolean(summary["refs-planned"]) && `, and the refs ${summary["refs-planned"]}`,
    ];
    const deed = summary["tag-planned"]
      ? `creates the tag ${summary["tag-planned"]} on`
      : summary["bytes-to-rewrite"]
        ? ["rewrites at most ", files, " of"]
        : ["removes at most ", files, also, " from"];
    const text = el("p", {}, "This ", deed, ` ${table}. Whatever fails a fresh check stays.`);
    const body = [text, await terms(table, action, processParameters)];
    confirm("Apply this plan?", body, "Apply", (requestId) => call("ApplyProcess", { processId, requestId }));
  });
  const restore = button("Restore", () => {
    const files = `${counted(summary["files-trashed"], "file")} (${size(summary["bytes-trashed"])})`;
    const text = `This copies ${files} back from the trash into ${table}. It deletes nothing.`;
    confirm("Restore these files?", el("p", {}, text), "Restore the files", (requestId) =>
      call("RestoreProcess", { processId, requestId }),
    );
  });
  if (!finishTime) return ["PENDING", "SUBMITTED", "RUNNING"].includes(status) && cancel;
  return [Boolean(summary.plan) && apply, Number(summary["files-trashed"]) > 0 && restore];
}

/** @param {{ catalog?: string, table?: string }} scope */
export function pauseButton(scope) {
  return button("Pause", () => {
    const reason = el("input", { id: "reason", placeholder: "A note for other operators" });
    const text = `Nothing more is deleted in ${scopeOf(scope)} until it is resumed. Running jobs stop after their current batch.`;
    const body = [el("p", {}, text), el("div", { class: "field" }, el("label", { for: "reason" }, "Reason"), reason)];
    confirm("Pause deleting?", body, "Pause deleting", () => call("PauseCluster", { ...scope, reason: reason.value }));
  });
}

/** @param {Pause} pause */
export function pauseNotice(pause) {
  const { catalog, table, reason } = pause;
  const resume = button("Resume", () => {
    const text = `Queued and scheduled jobs in ${scopeOf(pause)} will delete again.`;
    confirm("Resume deleting?", el("p", {}, text), "Resume deleting", () => call("ResumeCluster", { catalog, table }));
  });
  return el(
    "div",
    { class: "notice row spread" },
    el("span", {}, `Deleting is paused in ${scopeOf(pause)}${reason && `: ${reason}`}`),
    resume,
  );
}
