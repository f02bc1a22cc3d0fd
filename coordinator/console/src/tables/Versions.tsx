import { moment } from "../format";
import { qualified, type TableName } from "../names";
import { link } from "../shell/route";
import { type Column, Listing } from "../ui/Listing";
import { Await } from "../ui/parts";
import { useRows } from "../useRows";

const MAX_LISTED = 500;

const COLUMNS: Column[] = [
  { title: "Version", cell: (row) => <strong>{row.version}</strong> },
  { title: "Committed", cell: (row) => moment(row.committed_at) },
  { title: "Operation", cell: (row) => row.operation && <span class="badge">{row.operation}</span> },
  { title: "User", cell: (row) => row.user_name },
  {
    title: "Query",
    look: "wide",
    cell: (row) =>
      row.query_id && (
        <a class="mono" href={link("history", row.query_id)}>
          {row.query_id}
        </a>
      ),
  },
];

export function Versions({ table }: { table: TableName }) {
  const versions = useRows({
    sql: `SHOW VERSIONS FOR TABLE ${qualified(table)}`,
    database: table.database,
    max_rows: MAX_LISTED,
  });
  return (
    <div class="card">
      <Await query={versions}>
        {(rows) => <Listing label="Versions" columns={COLUMNS} rows={rows} empty="No versions are kept." />}
      </Await>
      {versions.rows?.length === MAX_LISTED && <p class="nothing">These are the newest {MAX_LISTED}.</p>}
    </div>
  );
}
