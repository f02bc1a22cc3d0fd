import type { TableName } from "../names";
import { createStore } from "../store";

function read(): string[] {
  try {
    return location.hash.replace(/^#\/?/, "").split("/").map(decodeURIComponent);
  } catch {
    return [];
  }
}

/** The parts of the path after `#`. */
export const route = createStore(read());
addEventListener("hashchange", () => route.set(read()));

export const link = (...parts: string[]) => `#/${parts.map(encodeURIComponent).join("/")}`;

export const tableLink = (table: TableName, ...rest: string[]) =>
  link("tables", table.database, table.schema, table.name, ...rest);
