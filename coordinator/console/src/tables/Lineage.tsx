import { useMemo } from "preact/hooks";
import type { Row } from "../api";
import type { TableName } from "../names";
import { tableLink } from "../shell/route";
import { Diagram } from "../ui/Diagram";
import { type Column, Listing } from "../ui/Listing";
import type { GraphShape } from "../ui/layout";
import { Await, Card, Empty } from "../ui/parts";
import { useRows } from "../useRows";
import { idOf, related } from "./related";

const FLOWS = `
  SELECT DISTINCT source_catalog, source_schema, source_name, target_catalog, target_schema, target_name
  FROM system.lineage WHERE distance = 1 ORDER BY 1, 2, 3, 4, 5, 6`;

const COLUMN_FLOWS = `
  SELECT * FROM system.lineage
  WHERE distance = 1 AND (source_catalog = $1 AND source_schema = $2 AND source_name = $3
    OR target_catalog = $1 AND target_schema = $2 AND target_name = $3)
  ORDER BY target_schema, target_name, target_column, source_schema, source_name, source_column`;

const MAX_TABLES = 60;

type End = "source" | "target";

const tableAt = (row: Row, end: End): TableName => ({
  database: row[`${end}_catalog`] ?? "",
  schema: row[`${end}_schema`] ?? "",
  name: row[`${end}_name`] ?? "",
});

/** A stage has no schema here, and no page. */
const pageOf = (table: TableName) => (table.schema ? tableLink(table, "lineage") : undefined);

const labelOf = ({ schema, name }: TableName) => (schema ? `${schema}.${name}` : name);

const tableCell = (end: End) => (row: Row) => {
  const table = tableAt(row, end);
  return table.schema ? <a href={pageOf(table)}>{labelOf(table)}</a> : table.name;
};

const COLUMNS: Column[] = [
  { title: "From table", cell: tableCell("source") },
  { title: "From column", cell: (row) => row.source_column },
  { title: "To table", cell: tableCell("target") },
  { title: "To column", cell: (row) => row.target_column ?? <span class="muted">filters or joins only</span> },
  { title: "Operation", look: "wide", cell: (row) => row.operation && <span class="badge">{row.operation}</span> },
];

export function Lineage({ table }: { table: TableName }) {
  const { database } = table;
  const flows = useRows({ sql: FLOWS, database, max_rows: 100_000 });
  const columns = useRows({
    sql: COLUMN_FLOWS,
    database,
    parameters: [database, table.schema, table.name],
    max_rows: 2000,
  });
  return (
    <>
      <div class="card lineage">
        <Await query={flows}>{(rows) => <Graph table={table} rows={rows} />}</Await>
      </div>
      {columns.rows?.length !== 0 && (
        <Card title="Column lineage">
          <Await query={columns}>
            {(rows) => <Listing label="Column lineage" columns={COLUMNS} rows={rows} empty="" />}
          </Await>
        </Card>
      )}
    </>
  );
}

function Graph({ table, rows }: { table: TableName; rows: Row[] }) {
  const { tables, shape, isCut } = useMemo(() => {
    const flows = rows.map((row) => ({ source: tableAt(row, "source"), target: tableAt(row, "target") }));
    const found = related(table, flows, MAX_TABLES);
    const nodes = [...found.tables.keys()].map((id) => ({ id, width: 200, height: 54 }));
    return { ...found, shape: { flow: "right", nodes, edges: found.edges } satisfies GraphShape };
  }, [rows]);
  if (tables.size === 1)
    return (
      <Empty icon="graph" title="No lineage">
        No other table or view is known to feed this one, or to be fed by it.
      </Empty>
    );
  return (
    <>
      <Diagram label="Lineage graph" shape={shape}>
        {(id) => {
          const other = tables.get(id) ?? table;
          return (
            <a class="node" href={pageOf(other)} aria-label={labelOf(other)} aria-current={id === idOf(table)}>
              <span class="node-figures">
                {!other.database || other.database === table.database ? "" : `${other.database}.`}
                {other.schema || "stage"}
              </span>
              <span class="node-title">
                <strong>{other.name}</strong>
              </span>
            </a>
          );
        }}
      </Diagram>
      {isCut && <p class="nothing">Only the nearest {MAX_TABLES} tables each way are drawn.</p>}
    </>
  );
}
