// The schema `system`, which pg_class does not list.

import { useState } from "preact/hooks";
import { CONSOLE_TAG, execute } from "../api";

export const SYSTEM = "system";

const NAMES = `access_history lineage load_errors load_history micro_partitions policies query_history tables
  warehouse_usage warehouses workers`.split(/\s+/);

const bare = (name: string) => ({ name, columns: [] as { name: string; type: string }[] });

async function described(view: string) {
  const sql = `SELECT * FROM ${SYSTEM}.${view} LIMIT 0`;
  const { columns, types } = await execute({ sql, settings: { query_tag: CONSOLE_TAG } });
  return { name: view, columns: columns.map((name, index) => ({ name, type: types[index] ?? "" })) };
}

/** A view's columns take a query, which may resume a warehouse. So they are absent until `describe` is called. */
export function useSystemViews() {
  const [views, setViews] = useState(() => NAMES.map(bare));
  const describe = async (name: string) => {
    const view = await described(name).catch(() => bare(name));
    setViews((all) => all.map((other) => (other.name === name ? view : other)));
  };
  return { views, describe };
}
