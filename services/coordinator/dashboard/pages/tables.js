import { call } from "../api.js";
import { el, live } from "../dom.js";
import { count } from "../format.js";
import { card, empty, filters, grid, heading, pager, tableLink, trouble } from "../widgets.js";

const FIELDS = [
  { name: "search", label: "Search", hint: "Any part of a name" },
  { name: "catalog", label: "Catalog" },
];

/** @type {Page} */
export function tables(query) {
  const { search = "", catalog = "", page = "" } = Object.fromEntries(query);
  const ifEmpty = query.size
    ? empty("No table matches. Try a shorter part of its name.")
    : empty("No table is known yet. Add a catalog:", "icesweep catalog add lake --type rest --uri https://…");
  const list = live(
    () => call("ListTables", { search, catalog, pageToken: page }),
    (found) => {
      const rows = found.tables.map((table) => [
        tableLink(table.name),
        table.formatVersion ? `v${table.formatVersion}` : "",
        count(table.snapshotCount),
        table.schedules.map((schedule) => schedule.action).join(", ") || el("span", { class: "quiet" }, "nothing"),
        trouble(table) && el("span", { class: "clip bad" }, trouble(table)),
      ]);
      return [
        grid(["Table", "Format", "Snapshots", "Scheduled", "Problem"], rows, ifEmpty),
        pager("tables", query, found.nextPageToken),
      ];
    },
    30,
  );
  return [heading("Tables"), filters("tables", query, FIELDS), card("In the order of discovery", list)];
}
