import { useEffect, useState } from "preact/hooks";
import { CONSOLE_TAG, type Row } from "../api";
import { bytes, count, duration, moment } from "../format";
import { link } from "../shell/route";
import { createStore } from "../store";
import { Icon } from "../ui/Icon";
import { Search } from "../ui/inputs";
import { type Column, Listing } from "../ui/Listing";
import { Await, Bar, Page, Status } from "../ui/parts";
import { Select } from "../ui/Select";
import { useRows } from "../useRows";
import { type Filters, historyQuery } from "./historyQuery";

const PAGE_ROWS = 100;
const TYPING_MS = 250;

/** Outlives the page, so that coming back from a profile finds the same list. */
const chosen = createStore<Filters>({
  user: "",
  tag: "",
  status: "",
  period: "",
  text: "",
  order: "started_at",
  hiddenTag: CONSOLE_TAG,
});

const columnsFor = (rows: Row[]): Column[] => {
  const longest = Math.max(1, ...rows.map((row) => Number(row.duration_ms)));
  return [
    { title: "Status", cell: (row) => <Status status={row.status} /> },
    {
      title: "Query",
      look: "wide",
      cell: (row) => (
        <a class="mono" href={link("history", row.query_id ?? "")}>
          {row.query_text}
        </a>
      ),
    },
    { title: "Started", cell: (row) => moment(row.started_at) },
    { title: "User", cell: (row) => row.user_name },
    { title: "Tag", cell: (row) => (row.query_tag ? <span class="badge">{row.query_tag}</span> : null) },
    { title: "Warehouse", cell: (row) => row.warehouse },
    {
      title: "Duration",
      look: "figure",
      cell: (row) => (
        <>
          {duration(row.duration_ms)} <Bar share={Number(row.duration_ms) / longest} />
        </>
      ),
    },
    { title: "Rows", look: "figure", cell: (row) => count(row.rows) },
    { title: "Scanned", look: "figure", cell: (row) => (row.from_cache === "t" ? "cached" : bytes(row.bytes_scanned)) },
  ];
};

export function HistoryPage() {
  const filters = chosen.use();
  const set = (change: Partial<Filters>) => chosen.set({ ...chosen.get(), ...change });
  const [typed, setTyped] = useState(filters.text);
  const [limit, setLimit] = useState(PAGE_ROWS);
  useEffect(() => {
    const timer = setTimeout(() => set({ text: typed }), TYPING_MS);
    return () => clearTimeout(timer);
  }, [typed]);

  const history = useRows(historyQuery(filters, limit));
  const known = useRows({ sql: "SELECT DISTINCT user_name, query_tag FROM system.query_history", max_rows: 5000 });
  const choices = (column: string): (string | [string, string])[] => [
    ["", "All"],
    ...[...new Set(known.rows?.flatMap((row) => row[column] || []))].sort(),
  ];
  const refresh = () => {
    history.reload();
    known.reload();
  };
  return (
    <Page
      title="Query history"
      lead="The statements you may see, from every client."
      actions={
        <button type="button" onClick={refresh}>
          <Icon name="refresh" /> Refresh
        </button>
      }
    >
      <div class="row wrap">
        <Search label="Search the SQL" value={typed} onChange={setTyped} />
        <Select label="User" value={filters.user} options={choices("user_name")} onChange={(user) => set({ user })} />
        <Select label="Tag" value={filters.tag} options={choices("query_tag")} onChange={(tag) => set({ tag })} />
        <Select
          label="Status"
          value={filters.status}
          options={[["", "All"], "succeeded", "failed", "canceled"]}
          onChange={(status) => set({ status })}
        />
        <Select
          label="Period"
          value={filters.period}
          options={[
            ["", "All"],
            ["1 hour", "Last hour"],
            ["1 day", "Last day"],
            ["7 days", "Last week"],
          ]}
          onChange={(period) => set({ period })}
        />
        <Select
          label="Order"
          value={filters.order}
          options={[
            ["started_at", "Newest"],
            ["duration_ms", "Slowest"],
            ["bytes_scanned", "Most scanned"],
          ]}
          onChange={(order) => set({ order: order as Filters["order"] })}
        />
        <label class="check">
          <input
            type="checkbox"
            checked={!filters.hiddenTag}
            onChange={() => set({ hiddenTag: filters.hiddenTag ? "" : CONSOLE_TAG })}
          />
          Show the console's own
        </label>
      </div>
      <div class="card">
        <Await query={history}>
          {(rows) => <Listing label="Queries" columns={columnsFor(rows)} rows={rows} empty="No queries match." />}
        </Await>
      </div>
      {history.rows?.length === limit && (
        <button type="button" class="more" onClick={() => setLimit(limit * 2)}>
          Show more
        </button>
      )}
    </Page>
  );
}
