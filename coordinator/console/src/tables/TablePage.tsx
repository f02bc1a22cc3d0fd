import { login, type Row } from "../api";
import { bytes, count, moment, plural } from "../format";
import { qualified, type TableName, typed, typedTable } from "../names";
import { tableLink } from "../shell/route";
import { Icon } from "../ui/Icon";
import { type Column, Listing } from "../ui/Listing";
import { Await, Card, Empty, Facts, FailureBox, Page, Tabs } from "../ui/parts";
import { useRows } from "../useRows";
import { openInWorksheet } from "../worksheet/sheets";
import { Clustering } from "./Clustering";
import { Lineage } from "./Lineage";
import { Preview } from "./Preview";
import { Versions } from "./Versions";

const COLUMNS = `
  SELECT attname, format_type(atttypid, atttypmod) AS type, attnotnull, col_description(attrelid, attnum) AS comment
  FROM pg_attribute WHERE attrelid = to_regclass($1::text) AND attnum > 0 AND NOT attisdropped ORDER BY attnum`;

const DESCRIPTION = `
  SELECT obj_description(oid, 'pg_class') AS comment, pg_get_viewdef(oid) AS definition
  FROM pg_class WHERE oid = to_regclass($1::text)`;

const STORED = "SELECT * FROM system.tables WHERE table_schema = $1 AND table_name = $2 AND dropped_at IS NULL";

const COLUMN_COLUMNS: Column[] = [
  { title: "Column", cell: (row) => <strong>{row.attname}</strong> },
  { title: "Type", cell: (row) => <span class="mono">{row.type}</span> },
  { title: "Nullable", cell: (row) => (row.attnotnull === "t" ? "No" : "Yes") },
  { title: "Comment", look: "prose", cell: (row) => row.comment },
];

const factsOf = (stored: Row) => ({
  Rows: count(stored.rows),
  Size: bytes(stored.bytes),
  Partitions: count(stored.partitions),
  Version: stored.version,
  "History kept": plural(stored.retention_days, "day"),
  Owner: stored.owner,
});

export function TablePage({ table, tab }: { table: TableName; tab?: string }) {
  const { database } = table;
  const columns = useRows({ sql: COLUMNS, parameters: [qualified(table)], database });
  const description = useRows({ sql: DESCRIPTION, parameters: [qualified(table)], database }).rows?.[0];
  const storage = useRows({ sql: STORED, parameters: [table.schema, table.name], database });
  // A view has no storage, and so no versions or partitions.
  const stored = storage.rows?.[0];
  const tabs = ["Columns", "Preview", ...(stored ? ["Versions", "Clustering"] : []), "Lineage"];
  const current = tabs.find((name) => name.toLowerCase() === tab) ?? "Columns";
  const source = `${table.database === login.get()?.database ? "" : `${typed(table.database)}.`}${typedTable(table)}`;
  const lead = description?.comment ?? (stored && `Last changed ${moment(stored.changed_at)}.`);
  return (
    <Page
      title={`${table.schema}.${table.name}`}
      lead={lead}
      actions={
        <button type="button" onClick={() => openInWorksheet(`SELECT * FROM ${source} LIMIT 1000;`)}>
          <Icon name="code" /> Query
        </button>
      }
    >
      <Await query={columns}>
        {(rows) =>
          rows.length === 0 ? (
            <Empty icon="table" title="No such table">
              It was dropped or renamed, or you may not see it.
            </Empty>
          ) : (
            <>
              <FailureBox failure={storage.failure} />
              {stored && (
                <div class="card">
                  <Facts facts={factsOf(stored)} />
                </div>
              )}
              <Tabs
                label="About the table"
                tabs={tabs}
                value={current}
                onChange={(next) => location.replace(tableLink(table, next.toLowerCase()))}
              />
              {current === "Columns" && (
                <div class="card">
                  <Listing label="Columns" columns={COLUMN_COLUMNS} rows={rows} empty="" />
                </div>
              )}
              {current === "Columns" && description?.definition && (
                <Card title="Definition">
                  <pre class="sql">{description.definition.trim()}</pre>
                </Card>
              )}
              {current === "Preview" && <Preview table={table} />}
              {current === "Versions" && <Versions table={table} />}
              {current === "Clustering" && stored && <Clustering table={table} stored={stored} />}
              {current === "Lineage" && <Lineage table={table} />}
            </>
          )
        }
      </Await>
    </Page>
  );
}
