import { call } from "../api.js";
import { live } from "../dom.js";
import { ACTIONS, card, empty, filters, heading, pager, processGrid } from "../widgets.js";

const FIELDS = [
  { name: "table", label: "Table", hint: "catalog.namespace.table" },
  { name: "catalog", label: "Catalog" },
  { name: "action", label: "Action", choices: ACTIONS.map((row) => row.name) },
  { name: "status", label: "Status", choices: ["PENDING", "RUNNING", "CANCELING", "SUCCESS", "FAILED", "CANCELED"] },
];

/** @type {Page} */
export function processes(query) {
  const { table = "", catalog = "", action = "", status = "", page = "" } = Object.fromEntries(query);
  const request = {
    table,
    catalog,
    action,
    statuses: status.toUpperCase().split(",").filter(Boolean),
    pageToken: page,
  };
  const ifEmpty = query.size
    ? empty("No process matches these filters.")
    : empty(
        "Nothing has run yet. Open a table and try a dry run, or:",
        "icesweep run expire-snapshots TABLE --dry-run",
      );
  const list = live(
    () => call("ListProcesses", request),
    (found) => [processGrid(found.processes, ifEmpty), pager("processes", query, found.nextPageToken)],
  );
  return [heading("Processes"), filters("processes", query, FIELDS), card("Newest first", list)];
}
