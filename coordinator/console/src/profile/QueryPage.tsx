import { useEffect, useMemo, useState } from "preact/hooks";
import type { Row } from "../api";
import { bytes, count, duration, moment, partOf } from "../format";
import { Icon } from "../ui/Icon";
import { Await, Empty, Facts, FailureBox, Page, Spinner, Status } from "../ui/parts";
import { useRows } from "../useRows";
import { openInWorksheet } from "../worksheet/sheets";
import { Profile } from "./Profile";
import { readPlan } from "./plan";

const QUERY = "SELECT * FROM system.query_history WHERE query_id = $1::uuid";
const RETRIES = 6;
const RETRY_MS = 500;

export function QueryPage({ id }: { id: string }) {
  const query = useRows({ sql: QUERY, parameters: [id] });
  const [retries, setRetries] = useState(RETRIES);
  // A statement reaches the history a moment after its answer.
  useEffect(() => {
    if (query.rows?.length !== 0 || retries === 0) return;
    const timer = setTimeout(() => {
      setRetries(retries - 1);
      query.reload();
    }, RETRY_MS);
    return () => clearTimeout(timer);
  }, [query.rows]);

  const row = query.rows?.[0];
  const about = row && [
    moment(row.started_at),
    row.user_name,
    row.warehouse && `warehouse ${row.warehouse}`,
    row.query_tag && `tag ${row.query_tag}`,
    id,
  ];
  return (
    <Page
      title="Query profile"
      lead={
        about && (
          <>
            <Status status={row.status} /> {about.filter(Boolean).join(" · ")}
          </>
        )
      }
      actions={
        row && (
          <button type="button" onClick={() => openInWorksheet(row.query_text ?? "")}>
            <Icon name="code" /> Open in worksheet
          </button>
        )
      }
    >
      <Await query={query}>
        {() =>
          row ? (
            <Query row={row} />
          ) : retries > 0 ? (
            <Spinner />
          ) : (
            <Empty icon="clock" title="No such query">
              It has left the history, or is another user's.
            </Empty>
          )
        }
      </Await>
    </Page>
  );
}

function Query({ row }: { row: Row }) {
  const plan = useMemo(() => (row.profile ? readPlan(row.profile) : undefined), [row.profile]);
  const facts = {
    Duration: duration(row.duration_ms),
    Rows: count(row.rows),
    Scanned: bytes(row.bytes_scanned),
    "Partitions read": partOf(row.partitions_scanned, row.partitions_total),
    Shuffled: bytes(row.bytes_shuffled),
    Spilled: bytes(row.bytes_spilled),
  };
  return (
    <>
      {row.error_message && <FailureBox failure={{ message: row.error_message, code: row.error_code ?? undefined }} />}
      <div class="card">
        <Facts facts={facts} />
        {!plan && <pre class="sql query-text">{row.query_text}</pre>}
      </div>
      {plan ? (
        <Profile plan={plan} sql={row.query_text ?? ""} />
      ) : row.from_cache === "t" ? (
        <Empty icon="check" title="Answered from the result cache">
          Nothing ran. To see a profile, first run <code>SET use_result_cache = off</code>.
        </Empty>
      ) : (
        <Empty icon="graph" title="No profile">
          Queries that finish in a worksheet have one, unless a policy hides some of their data. In other clients, first
          run <code>SET query_profile = on</code>.
        </Empty>
      )}
    </>
  );
}
