import { useEffect, useState } from "preact/hooks";
import { duration, percent } from "../format";
import { useRows } from "../useRows";
import { APPLICATION_NAME } from "./useRuns";

const ACTIVITY = "SELECT wait_event, progress FROM pg_stat_activity WHERE application_name = $1 AND state = 'active'";
const POLL_MS = 400;

export function Progress({ startedAt }: { startedAt: number }) {
  const [elapsedMs, setElapsed] = useState(0);
  useEffect(() => {
    const timer = setInterval(() => setElapsed(performance.now() - startedAt), 100);
    return () => clearInterval(timer);
  }, [startedAt]);
  // Most statements end before the first poll.
  const activity = useRows(elapsedMs > POLL_MS ? { sql: ACTIVITY, parameters: [APPLICATION_NAME] } : null, POLL_MS)
    .rows?.[0];
  const share = activity?.progress == null ? undefined : Number(activity.progress);
  return (
    <div class="empty">
      <strong role="status">{activity?.wait_event === "queue" ? "Waiting in the warehouse's queue" : "Running"}</strong>
      <div
        class="progress"
        role="progressbar"
        aria-label="Query progress"
        aria-valuenow={share && Math.round(share * 100)}
      >
        <span style={share === undefined ? undefined : { width: `${share * 100}%` }} />
      </div>
      <p>
        {share !== undefined && `${percent(share)} scanned · `}
        {elapsedMs < 60_000 ? `${(elapsedMs / 1000).toFixed(1)} s` : duration(elapsedMs)}
      </p>
    </div>
  );
}
