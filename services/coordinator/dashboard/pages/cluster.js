import { pauseButton, pauseNotice } from "../actions.js";
import { call } from "../api.js";
import { el, live, url } from "../dom.js";
import { count } from "../format.js";
import { actionOf, card, empty, grid, heading, processLink, when } from "../widgets.js";

const COLOURS = 6;

/** @type {Page} */
export function cluster() {
  const load = () =>
    Promise.all([call("GetClusterStatus"), call("ListProcesses", { statuses: ["RUNNING"], pageSize: 200 })]);
  const catalogs = live(
    () => call("ListCatalogs", { pageSize: 1000 }),
    (found) => {
      const rows = found.catalogs.map(({ name, type, tableCount, syncTime, syncError }) => [
        el("a", { href: url("tables", { catalog: name }) }, name),
        type,
        count(tableCount),
        [when(syncTime), syncError && el("span", { class: "clip bad" }, syncError)],
        pauseButton({ catalog: name }),
      ]);
      return grid(
        ["Catalog", "Type", "Tables", "Discovered", "Deleting"],
        rows,
        empty("There is no catalog yet:", "icesweep catalog add --help"),
      );
    },
    30,
  );
  return [
    heading("Cluster", pauseButton({})),
    live(load, ([status, running]) => members(status, running.processes)),
    card("Catalogs", catalogs),
  ];
}

/**
 * @param {ClusterStatus} status
 * @param {Process[]} running
 */
function members({ nodes, buckets, workers, pauses }, running) {
  /**
   * A letter as well as a colour, for those who cannot tell colours apart.
   * @param {string} nodeId
   */
  function mark(nodeId) {
    const index = nodes.findIndex((node) => node.nodeId === nodeId);
    return index < 0
      ? { class: "mark", letter: "–" }
      : { class: `mark node-${index % COLOURS}`, letter: String.fromCharCode(65 + index) };
  }
  /** @param {string} id */
  function job(id) {
    const found = running.find((process) => process.processId === id);
    return el("div", {}, processLink(id, found ? `${actionOf(found)} on ${found.table}` : id));
  }
  const coordinators = nodes.map((node) => [
    [
      el("span", { class: mark(node.nodeId).class }, mark(node.nodeId).letter),
      " ",
      el("code", { class: "name" }, node.nodeId),
    ],
    node.address,
    when(node.startTime),
    node.bucketCount,
  ]);
  const map = buckets.map(({ number, nodeId, epoch }) => {
    const label = `Bucket ${number}: ${nodeId || "no owner"}, epoch ${epoch}`;
    return el(
      "li",
      { class: mark(nodeId).class, title: label, "aria-label": label },
      el("small", {}, number),
      mark(nodeId).letter,
    );
  });
  const crew = workers.map((worker) => [
    el("code", { class: "name" }, worker.workerId),
    when(worker.startTime),
    `${worker.processIds.length} of ${worker.concurrency}`,
    worker.processIds.length ? worker.processIds.map(job) : el("span", { class: "quiet" }, "idle"),
  ]);
  return [
    pauses.map(pauseNotice),
    el(
      "div",
      { class: "columns" },
      card("Coordinators", grid(["Coordinator", "Address", "Started", "Buckets"], coordinators)),
      card("Buckets", el("ol", { class: "buckets" }, map)),
    ),
    card(
      "Workers",
      grid(
        ["Worker", "Started", "Slots in use", "Jobs"],
        crew,
        empty("No worker is running. Start one:", "icesweep-worker --coordinator URL"),
      ),
    ),
  ];
}
