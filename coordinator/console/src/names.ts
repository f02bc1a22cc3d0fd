export interface TableName {
  database: string;
  schema: string;
  name: string;
}

export const quote = (name: string) => `"${name.replaceAll('"', '""')}"`;

export const unquote = (name: string) => (name.startsWith('"') ? name.slice(1, -1).replaceAll('""', '"') : name);

export const qualified = ({ schema, name }: TableName) => `${quote(schema)}.${quote(name)}`;

const RESERVED = new Set(
  `all analyse analyze and any array as asc asymmetric authorization binary both case cast check collate collation column
  concurrently constraint create cross current_catalog current_date current_role current_schema current_time
  current_timestamp current_user default deferrable desc distinct do else end except false fetch for foreign freeze from
  full grant group having ilike in initially inner intersect into is isnull join lateral leading left like limit localtime
  localtimestamp natural not notnull null offset on only or order outer overlaps placing primary qualify references
  returning right select session_user similar some symmetric system_user table tablesample then to trailing true union
  unique user using variadic verbose when where window with`.split(/\s+/),
);

/** A name as a person would type it: quoted only if it must be. */
export const typed = (name: string) => (/^[a-z_][a-z0-9_]*$/.test(name) && !RESERVED.has(name) ? name : quote(name));

/** A dotted name from the server, which quotes every part. */
export const retyped = (name: string) => name.replace(/"(?:[^"]|"")*"/g, (part) => typed(unquote(part)));

export const typedTable = ({ schema, name }: TableName) => `${typed(schema)}.${typed(name)}`;
