export interface Filters {
  user: string;
  tag: string;
  status: string;
  period: string;
  text: string;
  order: "started_at" | "duration_ms" | "bytes_scanned";
  /** A tag whose queries are left out, unless it is the one asked for. */
  hiddenTag: string;
}

/** An empty filter adds no condition. */
export function historyQuery(filters: Filters, limit: number) {
  const tests: [string, string][] = [
    ["started_at > now() - ?::interval", filters.period],
    ["user_name = ?", filters.user],
    ["query_tag = ?", filters.tag],
    ["status = ?", filters.status],
    ["strpos(lower(query_text), lower(?)) > 0", filters.text],
    ["query_tag IS DISTINCT FROM ?", filters.tag ? "" : filters.hiddenTag],
  ];
  const used = tests.filter(([, value]) => value);
  const conditions = used.map(([test], index) => test.replace("?", () => `$${index + 1}::text`));
  return {
    sql: `
      SELECT query_id, started_at, left(query_text, 300) AS query_text, query_tag, user_name, warehouse, status,
        duration_ms, "rows", bytes_scanned, from_cache
      FROM system.query_history WHERE ${conditions.join(" AND ") || "true"}
      ORDER BY ${filters.order} DESC NULLS LAST LIMIT ${limit}`,
    parameters: used.map(([, value]) => value),
  };
}
