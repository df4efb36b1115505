// Numbers and times, for people.

/** @param {string | number} [number] */
export function count(number = 0) {
  return Number(number).toLocaleString("en");
}

/**
 * @param {string | number | undefined} number
 * @param {string} noun
 */
export function counted(number, noun) {
  return `${count(number)} ${noun}${Number(number) === 1 ? "" : "s"}`;
}

/** @param {string | number} [bytes] */
export function size(bytes = 0) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"];
  const power = Math.floor(Math.log2(Math.max(Number(bytes), 1)) / 10);
  return `${(Number(bytes) / 1024 ** power).toFixed(power ? 1 : 0)} ${units[power]}`;
}

/** @param {number} seconds */
export function span(seconds) {
  if (seconds < 10) return `${Number(seconds.toFixed(1))}s`;
  /** @type {[string, number][]} */
  const parts = [
    ["d", seconds / 86400],
    ["h", (seconds / 3600) % 24],
    ["m", (seconds / 60) % 60],
    ["s", seconds % 60],
  ];
  const first = parts.findIndex(([, amount]) => amount >= 1);
  const shown = parts.slice(first, first + 2).filter(([, amount]) => amount >= 1);
  return shown.map(([unit, amount]) => `${Math.floor(amount)}${unit}`).join(" ");
}

/**
 * @param {string} start
 * @param {string} [end]
 */
export function between(start, end) {
  return end ? span((Date.parse(end) - Date.parse(start)) / 1000) : "";
}

/** @param {string} time */
export function ago(time) {
  const seconds = Math.round((Date.now() - Date.parse(time)) / 1000);
  if (Math.abs(seconds) < 2) return "just now";
  return seconds > 0 ? `${span(seconds)} ago` : `in ${span(-seconds)}`;
}

/** @param {string} name Such as LEASE_LOST. */
export function words(name) {
  return name.toLowerCase().replaceAll("_", " ");
}
