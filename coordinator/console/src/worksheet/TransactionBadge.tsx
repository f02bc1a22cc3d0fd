import { useEffect, useState } from "preact/hooks";
import { useRows } from "../useRows";
import { APPLICATION_NAME } from "./useRuns";

const OPEN = `SELECT state FROM pg_stat_activity
  WHERE application_name = $1 AND datname = current_database() AND state LIKE 'idle in transaction%'`;
const POLL_MS = 15_000;

/** Says that the session's changes are not committed. It is mounted anew after each run. */
export function TransactionBadge() {
  const [isOpen, setOpen] = useState(false);
  // The server ends a transaction that stays idle, so an open one is watched.
  const { rows } = useRows({ sql: OPEN, parameters: [APPLICATION_NAME] }, isOpen ? POLL_MS : undefined);
  const state = rows?.[0]?.state;
  useEffect(() => setOpen(state === "idle in transaction"), [state]);
  if (!state) return null;
  return state === "idle in transaction" ? (
    <span class="badge warn" role="note" aria-label="Transaction" title="Run COMMIT to keep its changes, or ROLLBACK.">
      Transaction open
    </span>
  ) : (
    <span class="badge bad" role="note" aria-label="Transaction">
      Transaction failed: run ROLLBACK
    </span>
  );
}
