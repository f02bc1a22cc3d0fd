// biome-ignore-all lint/a11y/useSemanticElements: a table element cannot leave out the rows that are not in view
// biome-ignore-all lint/a11y/useFocusableInteractive: the grid keeps the focus, since its cells come and go

import { useId, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import type { Answer } from "../api";
import { count } from "../format";
import { isNumeric, type Value } from "../values";
import { GUTTER_PX, measureColumns, type Order, ROW_PX, sortRows } from "./gridModel";

const SPARE_ROWS = 8;
const MAX_CELL_CHARACTERS = 200;

const shown = (value: Value, type?: string) =>
  value === null ? "NULL" : type === "boolean" ? String(value === "t") : value;

/** A cell has room for one line, and would hide the others without a sign. */
const oneLine = (text: string) => text.slice(0, MAX_CELL_CHARACTERS).replace(/\r\n?|\n/g, "↵");

/** Draws only the rows and columns in view, so its cost does not grow with the result. */
export function Grid({ label, answer }: { label: string; answer: Answer }) {
  const id = useId();
  const view = useRef<HTMLDivElement>(null);
  const [port, setPort] = useState({ top: 0, left: 0, width: 0, height: 0 });
  const [order, setOrder] = useState<Order>();
  const [cursor, setCursor] = useState<{ row: number; column: number }>();
  const columns = useMemo(() => measureColumns(answer), [answer]);
  const rows = useMemo(() => sortRows(answer, order), [answer, order]);

  const measure = () => {
    const grid = view.current;
    if (grid)
      setPort({ top: grid.scrollTop, left: grid.scrollLeft, width: grid.clientWidth, height: grid.clientHeight });
  };
  useLayoutEffect(() => {
    const observer = new ResizeObserver(measure);
    if (view.current) observer.observe(view.current);
    return () => observer.disconnect();
  }, []);

  const moveTo = (row: number, column: number) => {
    const target = columns[Math.max(0, Math.min(column, columns.length - 1))];
    if (!target || rows.length === 0) return;
    const next = { row: Math.max(0, Math.min(row, rows.length - 1)), column: target.index };
    setCursor(next);
    view.current?.scrollTo(
      Math.min(Math.max(port.left, target.left + target.width - port.width), target.left - GUTTER_PX),
      Math.min(Math.max(port.top, (next.row + 3) * ROW_PX - port.height), next.row * ROW_PX),
    );
  };
  const onKeyDown = (event: KeyboardEvent) => {
    const page = Math.floor(port.height / ROW_PX) - 2;
    const moves: Record<string, [number, number]> = {
      ArrowUp: [-1, 0],
      ArrowDown: [1, 0],
      ArrowLeft: [0, -1],
      ArrowRight: [0, 1],
      PageUp: [-page, 0],
      PageDown: [page, 0],
      Home: [-rows.length, 0],
      End: [rows.length, 0],
    };
    const move = moves[event.key];
    if (!move) return;
    event.preventDefault();
    moveTo((cursor?.row ?? -1) + move[0], (cursor?.column ?? 0) + move[1]);
  };
  const sortBy = (column: number) =>
    setOrder(
      order?.column !== column
        ? { column, direction: "ascending" }
        : order.direction === "ascending"
          ? { column, direction: "descending" }
          : undefined,
    );

  const chosen = cursor && shown(rows[cursor.row]?.[cursor.column] ?? null, answer.types[cursor.column]);
  const onCopy = (event: ClipboardEvent) => {
    if (chosen === undefined || getSelection()?.toString()) return;
    event.clipboardData?.setData("text/plain", chosen);
    event.preventDefault();
  };

  const first = Math.max(0, Math.floor(port.top / ROW_PX) - SPARE_ROWS);
  const visibleRows = rows.slice(first, first + Math.ceil(port.height / ROW_PX) + 2 * SPARE_ROWS);
  const visible = columns.filter(({ left, width }) => left + width >= port.left && left <= port.left + port.width);
  const width = `${columns.reduce((sum, column) => sum + column.width, GUTTER_PX)}px`;
  const place = (column: { left: number; width: number }) => ({ left: `${column.left}px`, width: `${column.width}px` });

  return (
    <div class="grid-frame" style={{ "--row": `${ROW_PX}px`, "--gutter": `${GUTTER_PX}px` }}>
      <div
        class="grid"
        ref={view}
        role="grid"
        tabIndex={0}
        aria-label={label}
        aria-rowcount={rows.length + 1}
        aria-colcount={columns.length}
        aria-activedescendant={cursor && id}
        onScroll={measure}
        onKeyDown={onKeyDown}
        onCopy={onCopy}
      >
        <div class="grid-head" role="row" aria-rowindex={1} style={{ width }}>
          <div class="grid-gutter" aria-hidden="true" />
          {visible.map((column) => (
            <div
              key={column.index}
              role="columnheader"
              aria-label={column.name}
              aria-colindex={column.index + 1}
              aria-sort={order?.column === column.index ? order.direction : undefined}
              class={isNumeric(column.type) ? "figure" : undefined}
              style={place(column)}
            >
              <button type="button" title={`Sort by ${column.name}`} onClick={() => sortBy(column.index)}>
                <span>{column.name}</span>
                <small>{column.type}</small>
              </button>
            </div>
          ))}
        </div>
        <div class="grid-body" role="rowgroup" style={{ width, height: `${rows.length * ROW_PX}px` }}>
          {visibleRows.map((values, offset) => {
            const row = first + offset;
            return (
              <div key={row} role="row" aria-rowindex={row + 2} style={{ top: `${row * ROW_PX}px` }}>
                <div class="grid-gutter" aria-hidden="true">
                  {count(row + 1)}
                </div>
                {visible.map((column) => {
                  const value = values[column.index] ?? null;
                  const isChosen = cursor?.row === row && cursor.column === column.index;
                  return (
                    <div
                      key={column.index}
                      id={isChosen ? id : undefined}
                      role="gridcell"
                      aria-colindex={column.index + 1}
                      aria-selected={isChosen}
                      class={`${isNumeric(column.type) ? "figure" : ""} ${value === null ? "null" : ""}`}
                      style={place(column)}
                      onPointerDown={() => setCursor({ row, column: column.index })}
                    >
                      {oneLine(shown(value, column.type))}
                    </div>
                  );
                })}
              </div>
            );
          })}
        </div>
      </div>
      {cursor && (
        <section class="grid-value" aria-label="Selected value">
          <span class="muted">{answer.columns[cursor.column]}</span>
          <pre>{chosen}</pre>
        </section>
      )}
    </div>
  );
}
