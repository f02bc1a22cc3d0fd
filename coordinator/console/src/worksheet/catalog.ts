import { useMemo } from "preact/hooks";
import type { TableName } from "../names";
import { nameOf, useRelations } from "../tables/relations";
import { type Rows, useRows } from "../useRows";

export interface CatalogTable extends TableName {
  isView: boolean;
  columns: { name: string; type: string }[];
}

/** Tables by schema. Maps, since a schema may be called anything, `__proto__` included. */
export type Catalog = Map<string, Map<string, CatalogTable>>;

const COLUMNS = `
  SELECT attrelid, attname, format_type(atttypid, atttypmod) AS type
  FROM pg_attribute WHERE attnum > 0 AND NOT attisdropped ORDER BY attrelid, attnum`;

const FUNCTIONS = "SELECT DISTINCT proname FROM pg_proc";

const MAX_COLUMNS = 200_000;

export function useCatalog(database: string) {
  const relations = useRelations(database, { withSystem: true });
  const columns = useRows({ sql: COLUMNS, database, max_rows: MAX_COLUMNS });
  const catalog = useMemo(() => {
    const schemas: Catalog = new Map();
    const byOid = new Map<unknown, CatalogTable>();
    for (const row of relations.rows ?? []) {
      const table = { ...nameOf(database, row), isView: row.relkind !== "r", columns: [] };
      schemas.set(table.schema, (schemas.get(table.schema) ?? new Map()).set(table.name, table));
      byOid.set(row.oid, table);
    }
    for (const { attrelid, attname, type } of columns.rows ?? [])
      byOid.get(attrelid)?.columns.push({ name: attname ?? "", type: type ?? "" });
    return schemas;
  }, [relations.rows, columns.rows]);
  const procedures = useRows({ sql: FUNCTIONS, database });
  const functions = useMemo(() => procedures.rows?.flatMap(({ proname }) => proname ?? []) ?? [], [procedures.rows]);
  const query: Rows = {
    rows: relations.rows,
    failure: relations.failure ?? columns.failure,
    reload() {
      relations.reload();
      columns.reload();
    },
  };
  return { catalog, functions, query };
}
