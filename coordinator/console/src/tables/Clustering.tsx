import type { Row } from "../api";
import { bytes, count } from "../format";
import type { TableName } from "../names";
import { type Column, Listing } from "../ui/Listing";
import { Await, Card, Facts } from "../ui/parts";
import { useRows } from "../useRows";
import { placeKeys } from "./keyAxis";

const MAX_LISTED = 500;
/** Of the axis, so that a partition with one key can be seen. */
const LEAST_WIDTH = 0.004;

const PARTITIONS = `SELECT * FROM system.micro_partitions WHERE table_schema = $1 AND table_name = $2 ORDER BY path LIMIT ${MAX_LISTED}`;

const COLUMNS: Column[] = [
  { title: "File", look: "wide", cell: (row) => <span class="mono">{row.path}</span> },
  { title: "From", cell: (row) => row.cluster_min },
  { title: "To", cell: (row) => row.cluster_max },
  { title: "Hash range", cell: (row) => row.hash_range },
  { title: "Rows", look: "figure", cell: (row) => count(row.rows) },
  { title: "Deleted", look: "figure", cell: (row) => count(row.deleted_rows) },
  { title: "Size", look: "figure", cell: (row) => bytes(row.bytes) },
];

export function Clustering({ table, stored }: { table: TableName; stored: Row }) {
  const partitions = useRows({ sql: PARTITIONS, parameters: [table.schema, table.name], database: table.database });
  const facts = {
    "Clustered by": stored.cluster_by || "Nothing",
    "Clustering depth": count(stored.clustering_depth),
    "Distributed by": stored.distributed_by || "Nothing",
  };
  return (
    <>
      <div class="card">
        <Facts facts={facts} />
        {partitions.rows && <Ranges rows={partitions.rows} />}
      </div>
      <Card
        title="Micro-partitions"
        actions={
          Number(stored.partitions) > MAX_LISTED && (
            <span class="muted">
              {MAX_LISTED} of {count(stored.partitions)}
            </span>
          )
        }
      >
        <Await query={partitions}>
          {(rows) => <Listing label="Micro-partitions" columns={COLUMNS} rows={rows} empty="The table has no files." />}
        </Await>
      </Card>
    </>
  );
}

/** One bar for each partition. */
function Ranges({ rows }: { rows: Row[] }) {
  const ranges = rows.flatMap(({ cluster_min: low, cluster_max: high }) =>
    low != null && high != null ? [{ low, high }] : [],
  );
  if (ranges.length === 0) return null;
  const places = placeKeys(ranges.flatMap(({ low, high }) => [low, high]));
  const bounds = [...places.keys()];
  const at = (bound: string) => places.get(bound) ?? 0;
  ranges.sort((a, b) => at(a.low) - at(b.low) || at(a.high) - at(b.high));
  return (
    <div class="ranges">
      <p class="muted">
        Each bar is the range of the key in one partition. The less they overlap, the more a filter can skip.
      </p>
      <svg
        role="img"
        aria-label="Key ranges of the partitions"
        viewBox={`0 0 ${1 + LEAST_WIDTH} ${ranges.length}`}
        preserveAspectRatio="none"
        height={Math.min(ranges.length * 14, 220)}
      >
        {ranges.map(({ low, high }, index) => (
          <rect key={index} x={at(low)} y={index} width={at(high) - at(low) + LEAST_WIDTH} height={0.8}>
            <title>{`${low} to ${high}`}</title>
          </rect>
        ))}
      </svg>
      <div class="row muted">
        <span class="spacer">{bounds[0]}</span>
        {bounds.at(-1)}
      </div>
    </div>
  );
}
