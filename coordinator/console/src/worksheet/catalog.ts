import { useMemo } from "preact/hooks";
import type { TableName } from "../names";
import { useRows } from "../useRows";

export interface CatalogTable extends TableName {
  isView: boolean;
  columns: { name: string; type: string }[];
}

/** Tables by schema. Maps, since a schema may be called anything, `__proto__` included. */
export type Catalog = Map<string, Map<string, CatalogTable>>;

// As in PostgreSQL, information_schema leaves out materialized views.
const COLUMNS = `
  SELECT n.nspname, c.relname, c.relkind, a.attname, format_type(a.atttypid, a.atttypmod) AS type
  FROM pg_class c
  JOIN pg_namespace n ON n.oid = c.relnamespace
  JOIN pg_attribute a ON a.attrelid = c.oid
  WHERE c.relkind IN ('r', 'v', 'm', 'f') AND a.attnum > 0 AND NOT a.attisdropped
    AND n.nspname NOT IN ('pg_catalog', 'information_schema') AND has_schema_privilege(n.oid, 'USAGE')
  ORDER BY n.nspname = 'system', n.nspname, c.relname, a.attnum`;

const MAX_COLUMNS = 200_000;

export function useCatalog(database: string) {
  const query = useRows({ sql: COLUMNS, database, max_rows: MAX_COLUMNS });
  const catalog = useMemo(() => {
    const schemas: Catalog = new Map();
    for (const row of query.rows ?? []) {
      const [schema, name] = [row.nspname ?? "", row.relname ?? ""];
      const tables = schemas.get(schema) ?? new Map<string, CatalogTable>();
      const table = tables.get(name) ?? { database, schema, name, isView: row.relkind !== "r", columns: [] };
      table.columns.push({ name: row.attname ?? "", type: row.type ?? "" });
      schemas.set(schema, tables.set(name, table));
    }
    return schemas;
  }, [query.rows]);
  return { catalog, query };
}
