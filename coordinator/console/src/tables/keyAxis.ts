import { compareNumbers, compareText, parseTime } from "../values";

const DAY = /^\d{4}-\d\d-\d\d/;

/**
 * Places the bounds of key ranges from 0 to 1, in order. Numbers and times are to scale. Other keys have no distance, and
 * are spaced evenly, which still keeps every overlap.
 */
export function placeKeys(keys: string[]): Map<string, number> {
  const distinct = [...new Set(keys)];
  const areNumbers = distinct.every((key) => Number.isFinite(Number(key)));
  const sorted = distinct.sort(areNumbers ? compareNumbers : compareText);
  const sizes = sorted.map((key) => (areNumbers ? Number(key) : DAY.test(key) ? parseTime(key) : Number.NaN));
  const positions = sizes.every(Number.isFinite) ? sizes : [...sorted.keys()];
  const least = Math.min(...positions);
  const span = Math.max(...positions) - least || 1;
  return new Map(sorted.map((key, index) => [key, ((positions[index] ?? least) - least) / span]));
}
