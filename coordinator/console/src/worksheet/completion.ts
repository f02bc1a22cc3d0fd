import type { Completion, CompletionSource } from "@codemirror/autocomplete";
import { PostgreSQL, SQLDialect, type SQLNamespace, sql } from "@codemirror/lang-sql";
import { syntaxTree } from "@codemirror/language";
import { typed, typedTable } from "../names";
import type { Catalog, CatalogTable } from "./catalog";
import { statementAt } from "./statements";

const DEFAULT_SCHEMA = "public";

const OWN_KEYWORDS =
  "asof clone distributed flatten masking match_condition pipe pivot qualify replicated restore resume stage suspend " +
  "undrop unpivot use warehouse warehouses";

const DIALECT = SQLDialect.define({
  ...PostgreSQL.spec,
  keywords: `${PostgreSQL.spec.keywords} ${OWN_KEYWORDS}`,
  types: `${PostgreSQL.spec.types} variant`,
});

const option = (name: string, type: string, detail?: string): Completion => ({
  label: name,
  apply: typed(name),
  type,
  detail,
});

const columnsOf = (table: CatalogTable) => table.columns.map(({ name, type }) => option(name, "property", type));

/** The library reads a dot in a key as a further level. */
const key = (name: string) => name.replaceAll(".", "\\.");

function namespace(catalog: Catalog): SQLNamespace {
  const level = (self: Completion, children: SQLNamespace) => [key(self.label), { self, children }];
  const tablesOf = (tables: Map<string, CatalogTable>) =>
    Object.fromEntries([...tables.values()].map((table) => level(option(table.name, "class"), columnsOf(table))));
  return Object.fromEntries(
    [...catalog].map(([schema, tables]) => level(option(schema, "namespace"), tablesOf(tables))),
  );
}

/** The library completes only after a dot. This adds the statement's columns, tables of any schema, and functions. */
function bareNames(catalog: Catalog, functions: string[]): CompletionSource {
  const tables = [...catalog.values()].flatMap((schema) => [...schema.values()]);
  const elsewhere = tables
    .filter(({ schema }) => schema !== DEFAULT_SCHEMA)
    .map((table) => ({ ...option(table.name, "class", table.schema), apply: typedTable(table) }));
  const calls = functions.map((label) => ({ label, type: "function", detail: "function", boost: -5 }));
  return (context) => {
    const word = context.matchBefore(/[\w."]*/);
    if (!word || /[."]/.test(word.text) || (!word.text && !context.explicit)) return null;
    if (/String|Comment/.test(syntaxTree(context.state).resolveInner(context.pos, -1).name)) return null;
    const text = context.state.doc.toString();
    const span = statementAt(text, context.pos);
    const words = new Set(
      text
        .slice(span?.from, span?.to)
        .match(/"[^"]*"|[\p{L}\d_]+/gu)
        ?.map((name) => (name.startsWith('"') ? name.slice(1, -1) : name.toLowerCase())),
    );
    const columns = tables.filter(({ name }) => words.has(name)).flatMap(columnsOf);
    return {
      from: word.from,
      options: [...columns.map((column) => ({ ...column, boost: 2 })), ...elsewhere, ...calls],
      validFor: /^\w*$/,
    };
  };
}

export const sqlLanguage = (catalog: Catalog, functions: string[]) => [
  sql({
    dialect: DIALECT,
    schema: namespace(catalog),
    defaultSchema: DEFAULT_SCHEMA,
    upperCaseKeywords: true,
    keywordCompletion: (label, type) => ({ label, type, boost: -10 }),
  }),
  DIALECT.language.data.of({ autocomplete: bareNames(catalog, functions) }),
];
