// The tables and views that a user may use. Queries of the catalog have no joins here: one that has none is answered
// by the coordinator, so opening the console neither waits for a warehouse nor resumes one.

import type { Row } from "../api";
import { type TableName, unquote } from "../names";
import { useRows } from "../useRows";

export const SYSTEM = "system";

const relationsOutside = (schemas: string[]) => `
  SELECT oid, relnamespace::regnamespace::text AS schema, relname, relkind, pg_get_userbyid(relowner) AS owner,
    obj_description(oid, 'pg_class') AS comment
  FROM pg_class
  WHERE relkind IN ('r', 'v', 'm', 'f') AND relpersistence <> 't'
    AND relnamespace::regnamespace::text NOT IN ('${schemas.join("', '")}')
    AND has_schema_privilege(relnamespace, 'USAGE')
    AND (has_any_column_privilege(oid, 'SELECT') OR has_table_privilege(oid, 'INSERT, UPDATE, DELETE'))
  ORDER BY 2, 3`;

export function useRelations(database: string, { withSystem = false } = {}) {
  const sql = relationsOutside(["pg_catalog", "information_schema", ...(withSystem ? [] : [SYSTEM])]);
  return useRows({ sql, database, max_rows: 100_000 });
}

export const nameOf = (database: string, relation: Row): TableName => ({
  database,
  schema: unquote(relation.schema ?? ""),
  name: relation.relname ?? "",
});
