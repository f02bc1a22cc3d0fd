// Values arrive as PostgreSQL's text, and stay text until something needs their order or size.

export type Value = string | null;

export const isNumeric = (type = "") => /^(smallint|integer|bigint|numeric|real|double precision)(\(.*\))?$/.test(type);

export const isTemporal = (type = "") => /^(date|timestamp[^[]*)$/.test(type);

/** Milliseconds since 1970, or NaN. PostgreSQL may write an offset without minutes, which `Date` refuses. */
export const parseTime = (text: string) => Date.parse(text.replace(" ", "T").replace(/(T.*[+-]\d\d)$/, "$1:00"));

export const compareText = (a: string, b: string) => (a < b ? -1 : a > b ? 1 : 0);

export function compareNumbers(a: string, b: string): number {
  const difference = Number(a) - Number(b);
  if (Number.isNaN(difference)) return Number(a === "NaN") - Number(b === "NaN");
  // Long numbers can differ past a double's precision.
  return difference || (a.startsWith("-") ? -1 : 1) * (a.length - b.length || compareText(a, b));
}
