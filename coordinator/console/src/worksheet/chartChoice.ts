// Chooses a chart that suits a result, and shapes the rows for it.

import type { Answer } from "../api";
import type { PlotData, PlotKind } from "../ui/Plot";
import { compareNumbers, compareText, isNumeric, isTemporal } from "../values";

type Result = Pick<Answer, "columns" | "types" | "rows">;

export interface Choice {
  kind: PlotKind;
  x: number;
  ys: number[];
  /** A column with one series for each of its values. */
  split?: number;
}

export const MAX_POINTS: Record<PlotKind, number> = { Bar: 200, Line: 5000, Area: 5000, Scatter: 5000, Pie: 24 };
const MAX_SERIES = 8;

export const numericColumns = ({ types }: Result) => types.flatMap((type, index) => (isNumeric(type) ? [index] : []));

export function suggest(result: Result): Choice | undefined {
  const numbers = numericColumns(result);
  if (numbers.length === 0) return undefined;
  const others = [...result.types.keys()].filter((index) => !numbers.includes(index));
  const time = others.find((index) => isTemporal(result.types[index]));
  const x = time ?? others[0] ?? 0;
  const candidates = numbers.filter((index) => index !== x);
  const y = candidates.find((index) => !/(^|_)(id|key)$/.test(result.columns[index] ?? "")) ?? candidates[0] ?? x;
  const distinct = (column: number) => new Set(result.rows.map((row) => row[column])).size;
  const repeats = distinct(x) < result.rows.length;
  const split = repeats ? others.find((index) => index !== x && distinct(index) <= MAX_SERIES) : undefined;
  const isLong = others.length === 0 && result.rows.length > 24;
  return { kind: time !== undefined || isLong ? "Line" : "Bar", x, ys: [y], split };
}

/** Rows with the same label are added up, except in a scatter chart. `isCut` says that some did not fit. */
export function shapeRows(
  { columns, types, rows }: Result,
  { kind, x, ys, split }: Choice,
): PlotData & { isCut: boolean } {
  const points = new Map<string | number, { label: string; sums: Map<string, number> }>();
  const names = new Set<string>();
  // Two columns may both be called "sum", and must not become one series.
  const titles = columns.map((name, index) => (columns.indexOf(name) === index ? name : `${name} (${index + 1})`));
  let isCut = false;
  for (const [position, row] of rows.entries()) {
    const label = row[x] ?? "NULL";
    const key = kind === "Scatter" ? position : label;
    if (!points.has(key) && points.size < MAX_POINTS[kind]) points.set(key, { label, sums: new Map() });
    const sums = points.get(key)?.sums;
    for (const y of ys) {
      const parts = split === undefined ? [titles[y]] : [row[split] ?? "NULL", ...(ys.length > 1 ? [titles[y]] : [])];
      const name = parts.join(" · ");
      if (names.size < MAX_SERIES) names.add(name);
      if (!sums || !names.has(name)) isCut = true;
      else if (row[y] != null && Number.isFinite(Number(row[y])))
        sums.set(name, (sums.get(name) ?? 0) + Number(row[y]));
    }
  }
  const ordered = [...points.values()];
  if (isTemporal(types[x])) ordered.sort((a, b) => compareText(a.label, b.label));
  else if (isNumeric(types[x]) && kind !== "Bar") ordered.sort((a, b) => compareNumbers(a.label, b.label));
  return {
    labels: ordered.map(({ label }) => (isTemporal(types[x]) ? label.replace(/ 00:00:00(\+00(:00)?)?$/, "") : label)),
    series: [...names].map((name) => ({ name, values: ordered.map(({ sums }) => sums.get(name) ?? null) })),
    isCut,
  };
}
