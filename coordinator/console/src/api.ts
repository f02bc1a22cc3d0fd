// The only code that talks to the server.

import { savedStore } from "./store";
import type { Value } from "./values";

export interface Login {
  token: string;
  user: string;
  database: string;
  warehouse: string;
}

/** Not a cookie: a browser would send that with another site's requests too. */
export const login = savedStore<Login | null>(sessionStorage, "staddle.login", null);

export const CONSOLE_TAG = "console";

export interface Failure {
  message: string;
  code?: string;
  detail?: string;
  hint?: string;
  context?: string;
  line?: number;
  column?: number;
}

class ApiError extends Error {
  constructor(readonly failure: Failure) {
    super(failure.message);
  }
}

export function failureOf(error: unknown): Failure {
  if (error instanceof ApiError) return error.failure;
  return { message: error instanceof Error ? error.message : String(error) };
}

export interface Statement {
  sql: string;
  parameters?: Value[];
  database?: string;
  settings?: Record<string, string | undefined>;
  keep_session?: boolean;
  max_rows?: number;
}

export interface Answer {
  columns: string[];
  types: string[];
  rows: Value[][];
  tag: string;
  truncated: boolean;
  query_id?: string | null;
  notices?: string[];
}

export interface Loaded {
  table: string;
  rows: number;
  created: string | null;
  title: string | null;
}

const bearer = () => `Bearer ${login.get()?.token}`;

async function post<T>(path: string, body: object, signal?: AbortSignal, authorization = bearer()): Promise<T> {
  const isFile = body instanceof File;
  const response = await fetch(path, {
    method: "POST",
    headers: { Authorization: authorization, "Content-Type": isFile ? "application/octet-stream" : "application/json" },
    body: isFile ? body : JSON.stringify(body),
    // Also keeps the browser from answering a 401 with a password prompt of its own.
    credentials: "omit",
    signal,
  }).catch(() => {
    throw new ApiError({ message: "the server did not answer", hint: "Check that it is running, then try again." });
  });
  const answer = await response.json().catch(() => undefined);
  if (response.ok && answer && !answer.error) return answer;
  if (response.status === 401 && authorization === bearer()) login.set(null);
  throw new ApiError(answer?.error ?? { message: `the server's answer could not be read (status ${response.status})` });
}

export async function logIn(user: string, password: string, database: string) {
  const basic = btoa(String.fromCharCode(...new TextEncoder().encode(`${user}:${password}`)));
  const where = database ? { database } : {};
  const { token } = await post<{ token: string }>("/v1/login", where, undefined, `Basic ${basic}`);
  const ask = { ...where, sql: "SELECT current_database()", settings: { query_tag: CONSOLE_TAG } };
  const { rows } = await post<Answer>("/v1/sql", ask, undefined, `Bearer ${token}`);
  login.set({ token, user, database: rows[0]?.[0] ?? database, warehouse: "default" });
}

export function chooseWarehouse(warehouse: string) {
  const current = login.get();
  if (current) login.set({ ...current, warehouse });
}

export async function logOut() {
  const done = post("/v1/logout", {});
  login.set(null);
  await done.catch(() => undefined);
}

/** Values come as text, since a JavaScript number would lose digits. Aborting cancels the statement. */
export function execute(statement: Statement, signal?: AbortSignal): Promise<Answer> {
  const { database, warehouse } = login.get() ?? {};
  const settings = { warehouse, ...statement.settings };
  return post("/v1/sql", { database, format: "text", ...statement, settings }, signal);
}

export type Row = Record<string, Value | undefined>;

/** Runs one of the console's own queries, and keys each row by column name. */
export async function lookUp(statement: Statement, signal?: AbortSignal): Promise<Row[]> {
  const { columns, rows } = await execute({ settings: { query_tag: CONSOLE_TAG }, ...statement }, signal);
  return rows.map((row) => Object.fromEntries(columns.map((name, index) => [name, row[index]])));
}

export function loadFile(file: File, database: string, table: string, options: string[], signal: AbortSignal) {
  const query = [
    ["file", file.name],
    ["database", database],
    ["warehouse", login.get()?.warehouse ?? "default"],
    ...(table ? [["table", table]] : []),
    ...options.map((option) => ["option", option]),
  ];
  const encoded = query.map((pair) => pair.map(encodeURIComponent).join("="));
  return post<Loaded>(`/v1/load?${encoded.join("&")}`, file, signal);
}
