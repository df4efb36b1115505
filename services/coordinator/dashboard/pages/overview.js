import { pauseNotice } from "../actions.js";
import { call } from "../api.js";
import { freedChart } from "../chart.js";
import { el, live, url } from "../dom.js";
import { count, counted, size, span } from "../format.js";
import { card, empty, grid, heading, processLink, tableLink, trouble, when } from "../widgets.js";

/** @type {Page} */
export function overview(query) {
  async function load() {
    const failures = call("ListProcesses", { statuses: ["FAILED"], pageSize: 5 });
    const [view, status, failed] = await Promise.all([call("GetOverview"), call("GetClusterStatus"), failures]);
    return { view, pauses: status.pauses, workers: status.workers.length, failed: failed.processes };
  }
  const body = live(
    load,
    ({ view, pauses, workers, failed }) => {
      const { pendingCount, readyCount, runningCount, oldestAge } = view.queue;
      const failing = view.failingTables.map((table) => [
        tableLink(table.name),
        el("span", { class: "clip" }, trouble(table)),
      ]);
      const failures = failed.map((one) => [
        tableLink(one.table),
        el("span", { class: "clip" }, processLink(one.processId, one.failMessage || "no message")),
        when(one.finishTime),
      ]);
      return [
        pauses.map(pauseNotice),
        !workers && el("p", { class: "notice bad" }, "No worker is running, so no job can start."),
        view.tableCount === "0" &&
          card(
            "Get started",
            empty(
              "No table is known yet. Add the catalog that your writers use:",
              "icesweep catalog add lake --type rest --uri https://…",
            ),
          ),
        el(
          "div",
          { class: "tiles" },
          tile(
            "Waiting",
            count(pendingCount),
            `${count(readyCount)} ready to start`,
            url("processes", { status: "PENDING" }),
          ),
          tile(
            "Longest wait",
            readyCount === "0" ? "none" : span(parseFloat(oldestAge)),
            "for a free worker",
            url("cluster"),
          ),
          tile(
            "Running",
            count(runningCount),
            `on ${counted(workers, "worker")}`,
            url("processes", { status: "RUNNING" }),
          ),
          tile(
            "Tables",
            count(view.tableCount),
            `${failing.length}${failing.length < 20 ? "" : " or more"} failing`,
            url("tables"),
          ),
        ),
        card("Freed", freedChart(view.freed, query)),
        el(
          "div",
          { class: "columns" },
          card(
            "Plans waiting for review",
            estimates(
              view.plansToReview,
              "None. A scheduled sweep that would delete an unusual share of a table stops and waits here.",
            ),
          ),
          card(
            "Most to reclaim",
            estimates(
              view.mostToReclaim,
              "Nothing is known to be reclaimable. A dry run, or a table's storage breakdown, puts it here.",
            ),
          ),
          card(
            "Failing tables",
            grid(["Table", "Why"], failing, empty("Every table can be read, and every schedule's last run succeeded.")),
          ),
          card(
            "Latest failures",
            grid(["Table", "Error", "When"], failures, empty("No process in the history has failed.")),
          ),
        ),
      ];
    },
    5,
  );
  return [heading("Overview"), body];
}

/**
 * @param {string} label
 * @param {string} value
 * @param {string} detail
 * @param {string} href
 */
function tile(label, value, detail, href) {
  return el(
    "a",
    { class: "card tile", href },
    el("span", {}, label),
    el("strong", { class: "big" }, value),
    el("span", { class: "quiet" }, detail),
  );
}

/**
 * @param {Prospect[]} all
 * @param {string} ifEmpty
 */
function estimates(all, ifEmpty) {
  const rows = all.map((one) => [
    tableLink(one.table),
    size(one.sizeBytes),
    one.action ? processLink(one.processId, one.action) : "breakdown",
    when(one.createTime),
  ]);
  return grid(["Table", "Size", "From", "Found"], rows, empty(ifEmpty));
}
