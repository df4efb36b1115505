import { pauseButton, pauseNotice, runControls } from "../actions.js";
import { call } from "../api.js";
import { el, fill, live, url } from "../dom.js";
import { count, size } from "../format.js";
import { card, empty, facts, grid, heading, processGrid, timetable, trouble, when } from "../widgets.js";

/** @type {Page} */
export function table(query) {
  const name = query.get("name") ?? "";
  const pauses = live(
    async () => (await call("GetClusterStatus")).pauses,
    (all) =>
      all
        .filter((pause) =>
          pause.table
            ? pause.table === name
            : !pause.catalog || name.toLowerCase().startsWith(`${pause.catalog.toLowerCase()}.`),
        )
        .map(pauseNotice),
  );
  const history = live(
    () => call("ListProcesses", { table: name, pageSize: 10 }),
    (found) => [
      processGrid(found.processes, empty("Nothing has run on this table. A dry run is a safe start.")),
      found.nextPageToken && el("a", { href: url("processes", { table: name }) }, "All of its history"),
    ],
  );
  return [
    heading(name, runControls(name), pauseButton({ table: name })),
    pauses,
    live(() => call("GetTable", { table: name }), about, 15),
    card("Storage", storage(name)),
    card("History", history),
    card(
      "Effective settings",
      live(() => call("GetEffectiveSettings", { target: name }), settings, 0),
    ),
  ];
}

/** @param {Table} found */
function about(found) {
  const details = facts([
    ["Location", el("code", {}, found.location)],
    ["UUID", el("code", {}, found.uuid)],
    ["Format", `v${found.formatVersion}`],
    ["Snapshots", count(found.snapshotCount)],
  ]);
  const runs = found.schedules.map((one) => [
    one.action,
    timetable(one),
    one.resting ? "idle until a change" : when(one.nextRunTime),
  ]);
  const unscheduled = empty(
    "Nothing is scheduled. To turn on expiry:",
    "icesweep policy set TABLE table-expire.enabled=true",
  );
  return [
    trouble(found) && el("p", { class: "notice bad" }, trouble(found)),
    el(
      "div",
      { class: "columns" },
      card("Details", details),
      card("Next runs", grid(["Action", "Schedule", "Next"], runs, unscheduled)),
    ),
  ];
}

/**
 * It reads every manifest and lists every file, which costs time and requests, so it waits to be asked.
 * @param {string} name
 */
function storage(name) {
  const measure = () =>
    fill(
      region,
      live(() => call("ExplainTable", { table: name }), shares, 0),
    ).focus();
  const offer = [
    el(
      "span",
      { class: "quiet" },
      "See what holds this table's bytes. A worker reads its manifests and lists its files.",
    ),
    el("button", { click: measure }, "Break down storage"),
  ];
  /** @type {HTMLElement} */
  const region = el("div", { tabindex: "-1" }, el("div", { class: "row spread" }, offer));
  return region;
}

/** @param {Answers["ExplainTable"]} found */
function shares(found) {
  const rows = found.shares.map((share) => {
    const bar = el("span", { class: share.reclaimable ? "good" : "busy" });
    bar.style.width = `${(100 * Number(share.sizeBytes)) / Math.max(Number(found.totalBytes), 1)}%`;
    return [
      `${share.holder} ${share.name}`,
      count(share.fileCount),
      size(share.sizeBytes),
      el("div", { class: "track" }, bar),
      share.reclaimable ? "remove them" : "keep them",
    ];
  });
  return [
    el(
      "p",
      {},
      el("strong", { class: "big" }, size(found.reclaimableBytes)),
      ` of ${size(found.totalBytes)} can be reclaimed now`,
    ),
    found.note && el("p", { class: "notice" }, found.note),
    grid(["Held by", "Files", "Size", "Share", "A cleanup would"], rows),
  ];
}

/** @param {Answers["GetEffectiveSettings"]} found */
function settings(found) {
  /** @param {boolean} isDefault */
  const rows = (isDefault) =>
    found.settings
      .filter((one) => (one.source === "default") === isDefault)
      .map((one) => [el("code", { class: "name" }, one.name), one.value, one.source]);
  const columns = ["Setting", "Value", "Source"];
  return [
    grid(columns, rows(false), empty("Every setting is at its default.")),
    el("details", {}, el("summary", {}, "Defaults"), grid(columns, rows(true))),
  ];
}
