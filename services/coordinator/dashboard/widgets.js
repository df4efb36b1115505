// The pieces that several pages share.

import { el, url } from "./dom.js";
import { ago, between, count, counted, size, span, words } from "./format.js";

/** @type {ActionRow[]} */
export const ACTIONS = await (await fetch("actions.json")).json();

/** @type {Texts} */
const TONES = {
  SUCCESS: "good",
  SUCCEEDED: "good",
  RUNNING: "busy",
  CANCELING: "busy",
  FAILED: "bad",
  LEASE_LOST: "bad",
  STALLED: "bad",
};

/** @param {string} status */
export function tone(status) {
  return TONES[status] ?? "plain";
}

/** @param {string} status */
export function badge(status) {
  return el("span", { class: `badge ${tone(status)}` }, words(status));
}

/** @param {string} [time] */
export function when(time) {
  return time ? el("time", { datetime: time, title: new Date(time).toLocaleString() }, ago(time)) : "";
}

/** @param {string} name */
export function tableLink(name) {
  return el("a", { href: url("table", { name }), class: "name" }, name);
}

/**
 * @param {string} id
 * @param {string} [text]
 */
export function processLink(id, text = id) {
  return el("a", { href: url("process", { id }) }, text);
}

/**
 * @param {string} title
 * @param {Child[]} actions
 */
export function heading(title, ...actions) {
  return el("div", { class: "heading" }, el("h1", { tabindex: "-1" }, title), el("div", { class: "row" }, actions));
}

/**
 * @param {string} title
 * @param {Child[]} content
 */
export function card(title, ...content) {
  return el("section", { class: "card", "aria-label": title }, el("h2", {}, title), content);
}

/**
 * @param {string} text
 * @param {string} [command] What to try next.
 */
export function empty(text, command) {
  return el("p", { class: "empty" }, text, command && el("code", {}, command));
}

/**
 * On a narrow screen each row becomes a list, for which its cells carry their labels.
 * @param {string[]} columns
 * @param {Child[][]} rows
 * @param {Child} [ifEmpty]
 */
export function grid(columns, rows, ifEmpty) {
  if (!rows.length) return ifEmpty;
  /** @param {Child[]} cells */
  const row = (cells) =>
    el(
      "tr",
      {},
      cells.map((cell, index) => el("td", { "data-label": columns[index] }, cell)),
    );
  const head = el(
    "tr",
    {},
    columns.map((column) => el("th", { scope: "col" }, column)),
  );
  return el("table", {}, el("thead", {}, head), el("tbody", {}, rows.map(row)));
}

/** @param {[string, Child][]} pairs Those with no value are left out. */
export function facts(pairs) {
  return el(
    "dl",
    {},
    pairs.map(([label, value]) => value !== "" && [el("dt", {}, label), el("dd", {}, value)]),
  );
}

/**
 * @param {string} page
 * @param {URLSearchParams} query
 * @param {string} nextToken
 */
export function pager(page, query, nextToken) {
  /** @param {string} token */
  const href = (token) => url(page, { ...Object.fromEntries(query), page: token });
  const first = query.has("page") && el("a", { href: href("") }, "First page");
  return el("div", { class: "row pager" }, first, nextToken && el("a", { href: href(nextToken) }, "Next page"));
}

/**
 * Keeps its fields in the URL. A choice applies at once, and text on Enter.
 * @param {string} page
 * @param {URLSearchParams} query
 * @param {{ name: string, label: string, choices?: string[], hint?: string }[]} fields
 */
export function filters(page, query, fields) {
  /** @param {Event} event */
  function apply(event) {
    event.preventDefault();
    location.hash = url(
      page,
      Object.fromEntries([...new FormData(form)].map(([name, value]) => [name, String(value).trim()])),
    );
  }
  const inputs = fields.map(({ name, label, choices, hint = "" }) => {
    const [id, value] = [`filter-${name}`, query.get(name) ?? ""];
    const options = [...new Set(["", ...(choices ?? []), value])];
    const input = choices
      ? el(
          "select",
          { id, name, change: apply },
          options.map((one) => el("option", { value: one, selected: one === value }, words(one) || "any")),
        )
      : el("input", { id, name, value, type: "search", placeholder: hint });
    return el("div", { class: "field" }, el("label", { for: id }, label), input);
  });
  const form = el("form", { class: "row filters", role: "search", submit: apply }, inputs, el("button", {}, "Filter"));
  return form;
}

/** @param {Process} process */
export function actionOf(process) {
  return `${process.processType.toLowerCase()}${process.dryRun ? " (dry run)" : ""}`;
}

/**
 * Its progress while it runs, and then its result in a few words.
 * @param {Process} process
 * @returns {Child}
 */
export function outcome({ progress, failMessage, summary, dryRun }) {
  if (progress) {
    const { stage, done, total } = progress;
    if (total === "0") return done === "0" ? stage : `${stage}: ${count(done)}`;
    return [
      el("progress", { value: done, max: total, "aria-label": stage }),
      `${stage}: ${count(done)} of ${count(total)}`,
    ];
  }
  if (failMessage) return el("span", { class: "clip" }, failMessage);
  if (summary.skipped) return el("span", { class: "clip quiet" }, `skipped: ${summary.skipped}`);
  if (summary.result) return el("span", { class: "clip" }, summary.result);
  if (summary["tag-created"]) return `created ${summary["tag-created"]}`;
  const amounts = dryRun
    ? [["files-planned", "bytes-planned", "planned"]]
    : [
        ["expired-data-files-cleaned", "expired-data-files-size-bytes", "dropped"],
        ["dangling-delete-files-cleaned", "dangling-delete-files-size-bytes", "dropped"],
        ["files-trashed", "bytes-trashed", "trashed"],
        ["files-tagged", "bytes-tagged", "tagged"],
        ["files-deleted", "bytes-freed", "deleted"],
        ["files-restored", "bytes-restored", "restored"],
      ];
  const [files, bytes, verb] = amounts.find(([files]) => Number(summary[files]) > 0) ?? [];
  return files ? `${counted(summary[files], "file")} ${verb}, ${size(summary[bytes])}` : "";
}

/**
 * @param {Process[]} processes
 * @param {Child} ifEmpty
 */
export function processGrid(processes, ifEmpty) {
  const rows = processes.map((process) => [
    processLink(process.processId, actionOf(process)),
    process.table ? tableLink(process.table) : `table ${process.tableId}`,
    badge(process.status),
    when(process.createTime),
    between(process.createTime, process.finishTime),
    outcome(process),
  ]);
  return grid(["Action", "Table", "Status", "Queued", "Took", "Result"], rows, ifEmpty);
}

/** @param {Schedule} schedule */
export function timetable({ cron, interval = "0", window, timeZone }) {
  const base = cron ? `at ${cron}` : `every ${span(parseFloat(interval))}`;
  return `${base}${window && ` within ${window}`}${cron || window ? ` ${timeZone}` : ""}`;
}

/** @param {Table} table */
export function trouble({ schedules, problem, damage }) {
  const failing = schedules.filter((schedule) => schedule.consecutiveFailures > 0);
  const texts = failing.map((one) => `${one.action} failed ${counted(one.consecutiveFailures, "time")} in a row`);
  return [damage && `damaged: ${damage}`, ...texts, problem].filter(Boolean).join("; ");
}

/** @param {{ catalog?: string, table?: string }} scope */
export function scopeOf({ catalog, table }) {
  return (table && `table ${table}`) || (catalog && `catalog ${catalog}`) || "the whole cluster";
}
