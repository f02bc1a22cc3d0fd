import type { ComponentChildren } from "preact";
import type { Row } from "../api";
import { MISSING } from "../format";

export interface Column {
  title: string;
  cell: (row: Row) => ComponentChildren;
  /** A figure is set to the right. A wide column takes the spare room, and cuts off what does not fit. */
  look?: "figure" | "wide" | "prose";
}

/** A table of at most some hundreds of rows. Results go in the worksheet's grid, which draws only what is in view. */
export function Listing({
  label,
  columns,
  rows,
  empty,
}: {
  label: string;
  columns: Column[];
  rows: Row[];
  empty: string;
}) {
  if (rows.length === 0) return <p class="nothing">{empty}</p>;
  return (
    <div class="listing">
      <table aria-label={label}>
        <thead>
          <tr>
            {columns.map(({ title, look }) => (
              <th key={title} scope="col" class={look}>
                {title}
              </th>
            ))}
          </tr>
        </thead>
        <tbody>
          {rows.map((row, index) => (
            <tr key={index}>
              {columns.map(({ title, cell, look }) => (
                <td key={title} class={look}>
                  {cell(row) ?? <span class="muted">{MISSING}</span>}
                </td>
              ))}
            </tr>
          ))}
        </tbody>
      </table>
    </div>
  );
}
