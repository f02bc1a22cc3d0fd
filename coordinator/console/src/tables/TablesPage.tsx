import { useMemo, useState } from "preact/hooks";
import type { Row } from "../api";
import { bytes, count, moment } from "../format";
import { tableLink } from "../shell/route";
import { Search } from "../ui/inputs";
import { type Column, Listing } from "../ui/Listing";
import { Await, Page } from "../ui/parts";
import { useRows } from "../useRows";
import { compareText } from "../values";
import { nameOf, useRelations } from "./relations";

const TABLES = "SELECT * FROM system.tables WHERE dropped_at IS NULL";
const MAX_LISTED = 500;

export function TablesPage({ database }: { database: string }) {
  const tables = useRows({ sql: TABLES, database, max_rows: 100_000 });
  const relations = useRelations(database);
  const all = useMemo(() => {
    const views = (relations.rows ?? [])
      .filter((row) => row.relkind === "v")
      .map((row): Row => {
        const { schema, name } = nameOf(database, row);
        return { ...row, table_schema: schema, table_name: name, table_type: "view" };
      });
    const order = (column: string, a: Row, b: Row) => compareText(a[column] ?? "", b[column] ?? "");
    return [...(tables.rows ?? []), ...views].sort((a, b) => order("table_schema", a, b) || order("table_name", a, b));
  }, [tables.rows, relations.rows]);
  const [search, setSearch] = useState("");
  const found = all.filter((row) =>
    `${row.table_schema}.${row.table_name} ${row.comment ?? ""}`.toLowerCase().includes(search.toLowerCase()),
  );
  const columns: Column[] = [
    {
      title: "Table",
      cell: (row) => (
        <>
          <a href={tableLink({ database, schema: row.table_schema ?? "", name: row.table_name ?? "" })}>
            <span class="muted">{row.table_schema}.</span>
            {row.table_name}
          </a>{" "}
          {row.table_type !== "table" && <span class="badge">{row.table_type}</span>}
        </>
      ),
    },
    { title: "Comment", look: "wide", cell: (row) => row.comment },
    { title: "Owner", cell: (row) => row.owner },
    { title: "Rows", look: "figure", cell: (row) => count(row.rows) },
    { title: "Size", look: "figure", cell: (row) => bytes(row.bytes) },
    { title: "Partitions", look: "figure", cell: (row) => count(row.partitions) },
    { title: "Changed", cell: (row) => moment(row.changed_at) },
  ];
  return (
    <Page
      title="Tables"
      lead={`Tables and views in the database ${database}.`}
      actions={<Search label="Search tables" value={search} onChange={setSearch} />}
    >
      <div class="card">
        <Await query={tables}>
          {() => (
            <Listing
              label="Tables"
              columns={columns}
              rows={found.slice(0, MAX_LISTED)}
              empty={search ? "No tables match." : "No tables yet. Drop a file here to make one."}
            />
          )}
        </Await>
        {found.length > MAX_LISTED && (
          <p class="nothing">
            These are the first {MAX_LISTED} of {count(found.length)}. Search to see the others.
          </p>
        )}
      </div>
    </Page>
  );
}
