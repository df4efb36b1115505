import { processControls } from "../actions.js";
import { call } from "../api.js";
import { el, live } from "../dom.js";
import { between, size, words } from "../format.js";
import {
  actionOf,
  badge,
  card,
  empty,
  facts,
  grid,
  heading,
  outcome,
  pager,
  tableLink,
  tone,
  when,
} from "../widgets.js";

/** @type {Page} */
export function process(query) {
  const processId = query.get("id") ?? "0";
  /** @type {Answers["ListProcessFiles"]} */
  let files;
  let filesAsOf = "";
  async function load() {
    const found = await call("GetProcess", { processId });
    // A page of files costs a whole batch, so it is read again only when a total has moved.
    const asOf = JSON.stringify([found.status, found.summary]);
    if (asOf !== filesAsOf)
      files = await call("ListProcessFiles", { processId, pageSize: 50, pageToken: query.get("page") ?? "" });
    filesAsOf = asOf;
    return { found, files };
  }
  const body = live(
    load,
    ({ found, files }) => {
      const rows = files.files.map((file) => [
        el("code", { class: "name" }, file.path),
        size(file.sizeBytes),
        words(file.state),
        file.note || file.reason,
      ]);
      const summary = Object.entries(found.summary).map(([key, value]) => pair(key, value));
      return [
        el(
          "div",
          { class: "row spread" },
          el("p", {}, badge(found.status), ` ${actionOf(found)} on `, tableLink(found.table)),
          el("div", { class: "row" }, processControls(found)),
        ),
        found.progress && el("p", { class: "card", role: "status" }, outcome(found)),
        found.failMessage && el("p", { class: "notice bad" }, found.failMessage),
        card("Attempts", timeline(found)),
        el(
          "div",
          { class: "columns" },
          card("Details", details(found)),
          card("Summary", summary.length ? facts(summary) : empty("Nothing yet.")),
        ),
        card(
          "Files",
          grid(["Path", "Size", "State", "Why"], rows, empty("This process has put no file on record.")),
          pager("process", query, files.nextPageToken),
        ),
      ];
    },
    1,
  );
  return [heading(`Process ${processId}`), body];
}

/**
 * @param {string} key
 * @param {string} value
 * @returns {[string, Child]}
 */
function pair(key, value) {
  return [key, /\b(bytes|size)\b/.test(key) ? size(value) : value];
}

/** @param {Process} found */
function details(found) {
  return facts([
    ["Asked for by", found.scheduled ? "a schedule" : found.requester],
    ["Queued", when(found.createTime)],
    ["Took", between(found.createTime, found.finishTime)],
    ["Trace id", el("code", {}, found.traceId)],
    ...Object.entries(found.processParameters),
  ]);
}

/** @param {Process} found */
function timeline({ attempts, createTime, finishTime }) {
  if (!attempts.length)
    return empty(
      finishTime ? "No worker ever ran it." : "It waits for a free worker, or for another job on its table.",
    );
  const start = Date.parse(createTime);
  const end = Math.max(finishTime ? Date.parse(finishTime) : Date.now(), start + 1);
  /** @param {string} [time] */
  const percent = (time) => (time ? Math.min((100 * (Date.parse(time) - start)) / (end - start), 100) : 100);
  const items = attempts.map((attempt, index) => {
    const status = attempt.endTime ? attempt.outcome : "RUNNING";
    const bar = el("span", { class: tone(status) });
    bar.style.marginLeft = `${percent(attempt.startTime)}%`;
    bar.style.width = `${percent(attempt.endTime) - percent(attempt.startTime)}%`;
    const earlier = attempts[index - 1];
    const isTakeover = earlier && earlier.workerId !== attempt.workerId && earlier.outcome !== "FAILED";
    const title = [
      el("strong", {}, `Attempt ${attempt.number}`),
      " on ",
      el("code", {}, attempt.workerId),
      " ",
      badge(status),
      " ",
      isTakeover && el("span", { class: "badge busy" }, "took over"),
    ];
    const times = el(
      "span",
      { class: "quiet" },
      when(attempt.startTime),
      attempt.endTime && `, for ${between(attempt.startTime, attempt.endTime)}`,
    );
    return el(
      "li",
      {},
      el("div", { class: "row spread" }, el("span", {}, title), times),
      el("div", { class: "track" }, bar),
      attempt.message && el("p", { class: "quiet clip" }, attempt.message),
    );
  });
  return el("ol", { class: "timeline" }, items);
}
