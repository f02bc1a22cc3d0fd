import { useState } from "preact/hooks";
import { count } from "../format";
import { typed, typedTable } from "../names";
import { tableLink } from "../shell/route";
import { SYSTEM } from "../tables/relations";
import { Icon, IconButton } from "../ui/Icon";
import { Search } from "../ui/inputs";
import { Await } from "../ui/parts";
import type { Rows } from "../useRows";
import type { Catalog, CatalogTable } from "./catalog";

const MAX_LISTED = 500;

interface Actions {
  onInsert: (text: string) => void;
}

interface Props extends Actions {
  catalog: Catalog;
  query: Rows;
}

export function SchemaBrowser({ catalog, query, onInsert }: Props) {
  const [search, setSearch] = useState("");
  const has = (name: string) => name.toLowerCase().includes(search.trim().toLowerCase());
  const matches = (table: CatalogTable) =>
    has(`${table.schema}.${table.name}`) || table.columns.some(({ name }) => has(name));
  const schemas = [...catalog]
    .map(([name, tables]) => ({ name, tables: [...tables.values()].filter(matches) }))
    .filter(({ tables }) => tables.length > 0);
  return (
    <aside class="schema" aria-label="Schema browser">
      <div class="row">
        <Search label="Find a table or column" value={search} onChange={setSearch} />
        <IconButton icon="refresh" label="Refresh schema" onClick={query.reload} />
      </div>
      <div class="schema-tree">
        <Await query={query}>
          {() =>
            schemas.length === 0 ? (
              <p class="nothing">Nothing matches.</p>
            ) : (
              schemas.map(({ name, tables }) => (
                <details key={name} open={name !== SYSTEM || search !== ""}>
                  <summary>
                    <Icon name="chevron" /> <span>{name}</span> <small>{count(tables.length)}</small>
                  </summary>
                  {tables.slice(0, MAX_LISTED).map((table) => (
                    <Table key={table.name} table={table} onInsert={onInsert} />
                  ))}
                  {tables.length > MAX_LISTED && <p class="nothing">Search to see the others.</p>}
                </details>
              ))
            )
          }
        </Await>
        {query.rows?.every((row) => row.schema === SYSTEM) && !search && (
          <p class="nothing">No tables yet. Drop a file here to make one.</p>
        )}
      </div>
    </aside>
  );
}

function Table({ table, onInsert }: Actions & { table: CatalogTable }) {
  const [isOpen, setOpen] = useState(false);
  return (
    <>
      <div class="schema-table">
        <button type="button" aria-expanded={isOpen} title={table.name} onClick={() => setOpen(!isOpen)}>
          <Icon name={table.isView ? "eye" : "table"} /> <span>{table.name}</span>
        </button>
        <IconButton icon="plus" label={`Insert ${table.name}`} onClick={() => onInsert(typedTable(table))} />
        {table.schema !== SYSTEM && (
          <a class="icon-button" href={tableLink(table)} aria-label={`Open ${table.name}`} title="Open its page">
            <Icon name="open" />
          </a>
        )}
      </div>
      {isOpen &&
        table.columns.map(({ name, type }) => (
          <button
            key={name}
            type="button"
            class="schema-column"
            title={`Insert ${name}`}
            onClick={() => onInsert(typed(name))}
          >
            <span>{name}</span> <small>{type}</small>
          </button>
        ))}
    </>
  );
}
