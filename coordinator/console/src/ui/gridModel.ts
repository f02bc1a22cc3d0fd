import type { Answer } from "../api";
import { compareNumbers, compareText, isNumeric } from "../values";

export const ROW_PX = 28;
export const GUTTER_PX = 68;
const CHARACTER_PX = 7.7;
const PADDING_PX = 30;
const SAMPLED_ROWS = 100;

export interface Order {
  column: number;
  direction: "ascending" | "descending";
}

/** Widths come from the first and last rows: a sorted column has its longest numbers at one end. */
export function measureColumns({ columns, types, rows }: Answer) {
  const sample = [...rows.slice(0, SAMPLED_ROWS), ...rows.slice(-SAMPLED_ROWS)];
  let right = GUTTER_PX;
  return columns.map((name, index) => {
    const longest = Math.max(name.length + 2, 10, ...sample.map((row) => row[index]?.length ?? 0));
    const width = Math.ceil(Math.min(longest, columns.length === 1 ? 160 : 56) * CHARACTER_PX) + PADDING_PX;
    right += width;
    return { index, name, type: types[index], left: right - width, width };
  });
}

/** NULL is the greatest value, as in SQL. */
export function sortRows({ rows, types }: Pick<Answer, "rows" | "types">, order?: Order) {
  if (!order) return rows;
  const compare = isNumeric(types[order.column]) ? compareNumbers : compareText;
  const sign = order.direction === "ascending" ? 1 : -1;
  return rows.toSorted((first, second) => {
    const [a, b] = [first[order.column], second[order.column]];
    return sign * (a == null || b == null ? Number(a == null) - Number(b == null) : compare(a, b));
  });
}
