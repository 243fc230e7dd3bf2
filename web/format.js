// Formats sizes, times and addresses for display.

/** @param {number} count */
export function bytes(count) {
  const units = ["B", "KiB", "MiB", "GiB", "TiB"];
  const power = Math.min(Math.floor(Math.log2(Math.max(count, 1)) / 10), units.length - 1);
  const value = count / 1024 ** power;
  return `${Number(value.toFixed(value < 10 ? 1 : 0))} ${units[power]}`;
}

/** @param {number} share */
export const percent = (share) => `${Math.round(share * 100)}%`;

const CLOCK = new Intl.DateTimeFormat(undefined, { timeStyle: "medium", hourCycle: "h23" });
const CALENDAR = new Intl.DateTimeFormat(undefined, { dateStyle: "medium" });

/** In the reader's time zone, with the date unless that is today. @param {string} timestamp */
export function moment(timestamp) {
  const date = new Date(timestamp);
  if (Number.isNaN(date.getTime())) return "";
  const isToday = date.toDateString() === new Date().toDateString();
  return isToday ? CLOCK.format(date) : `${CALENDAR.format(date)} ${CLOCK.format(date)}`;
}

/** @param {Destination} destination */
export function address({ method, host, port, path, query }) {
  return [method && `${method} `, host, port && `:${port}`, path, query && `?${query}`]
    .filter(Boolean)
    .join("");
}

/** @param {unknown} value @returns {string} */
export function brief(value) {
  if (Array.isArray(value)) return value.map(brief).join(", ");
  return typeof value === "object" && value ? `{${pairs(value).join("; ")}}` : String(value);
}

/** @param {object} fields */
export const pairs = (fields) => Object.entries(fields).map(([key, value]) => `${key}: ${brief(value)}`);

/** @param {Sandbox} sandbox */
export const nameOf = (sandbox) => sandbox.name ?? sandbox.id;
