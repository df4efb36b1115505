// What was freed over time, as bars.

import { el, url } from "./dom.js";
import { counted, size } from "./format.js";
import { empty } from "./widgets.js";

const HOUR = 3600 * 1000;
/** @type {Record<string, { bars: number, hours: number }>} */
const RANGES = { "24h": { bars: 24, hours: 1 }, "7d": { bars: 28, hours: 6 }, "30d": { bars: 30, hours: 24 } };

/**
 * @param {Freed[]} freed
 * @param {URLSearchParams} query
 */
export function freedChart(freed, query) {
  const range = Object.keys(RANGES).find((name) => name === query.get("range")) ?? "7d";
  const measure = query.get("measure") === "files" ? "files" : "bytes";
  const width = RANGES[range].hours * HOUR;
  const start = (Math.floor(Date.now() / HOUR) + 1) * HOUR - RANGES[range].bars * width;
  const bars = Array.from({ length: RANGES[range].bars }, (_, index) => ({
    at: start + index * width,
    files: 0,
    bytes: 0,
  }));
  const total = { files: 0, bytes: 0 };
  for (const hour of freed) {
    const bar = bars[Math.min(Math.floor((Date.parse(hour.startTime) - start) / width), bars.length - 1)];
    for (const sum of bar ? [bar, total] : []) {
      sum.files += Number(hour.fileCount);
      sum.bytes += Number(hour.sizeBytes);
    }
  }

  /**
   * @param {"range" | "measure"} name
   * @param {string[]} values
   */
  function choices(name, values) {
    const now = { range, measure };
    const links = values.map((value) =>
      el("a", { href: url("", { ...now, [name]: value }), "aria-current": value === now[name] && "true" }, value),
    );
    return el("nav", { class: "choices", "aria-label": name }, links);
  }
  const headline = el(
    "p",
    {},
    el("strong", { class: "big" }, size(total.bytes)),
    ` in ${counted(total.files, "file")}`,
  );
  const controls = el(
    "div",
    { class: "row" },
    choices("measure", ["bytes", "files"]),
    choices("range", Object.keys(RANGES)),
  );
  const top = el("div", { class: "row spread" }, headline, controls);
  if (!total.files)
    return [
      top,
      empty(
        "Nothing was deleted in this time. Open a table to try a dry run, or schedule cleanups:",
        "icesweep policy set CATALOG table-expire.enabled=true",
      ),
    ];

  const most = Math.max(...bars.map((bar) => bar[measure]), 1);
  const columns = bars.map((bar) => {
    const label = `${moment(bar.at)}: ${size(bar.bytes)} in ${counted(bar.files, "file")}`;
    const column = el("li", { title: label, "aria-label": label, "aria-hidden": !bar.files && "true" });
    column.style.height = bar.files ? `max(2px, ${(100 * bar[measure]) / most}%)` : "0";
    return column;
  });
  const scale = el("div", { class: "axis" }, measure === "bytes" ? size(most) : counted(most, "file"));
  return [
    top,
    scale,
    el("ol", { class: "chart" }, columns),
    el("div", { class: "axis row spread" }, el("span", {}, moment(start)), el("span", {}, "now")),
  ];
}

/** @param {number} time */
function moment(time) {
  return new Date(time).toLocaleString(undefined, {
    month: "short",
    day: "numeric",
    hour: "2-digit",
    minute: "2-digit",
  });
}
