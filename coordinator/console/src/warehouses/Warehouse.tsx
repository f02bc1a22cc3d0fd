import { useState } from "preact/hooks";
import { execute, type Row } from "../api";
import { bytes, count, duration, partOf, plural } from "../format";
import { quote } from "../names";
import { Icon } from "../ui/Icon";
import { type Column, Listing } from "../ui/Listing";
import { Await, Card, Facts, FailureBox, Status } from "../ui/parts";
import { useAction } from "../ui/useAction";
import type { Rows } from "../useRows";
import { type Period, Usage } from "./Usage";

const WORKER_COLUMNS: Column[] = [
  { title: "Worker", cell: (row) => row.name },
  { title: "Address", look: "wide", cell: (row) => row.address },
  { title: "Cores", look: "figure", cell: (row) => count(row.cores) },
  { title: "Memory", look: "figure", cell: (row) => bytes(row.memory_bytes) },
];

interface Props {
  row: Row;
  workers: Row[];
  /** Absent while no warehouse is running that could read it. */
  usage?: Rows;
  period: Period;
  onChanged: () => void;
}

export function Warehouse({ row, workers, usage, period, onChanged }: Props) {
  const name = row.name ?? "";
  const [size, setSize] = useState<string>();
  const { act, isBusy, failure } = useAction();
  // Not tagged as the console's own: a change belongs in the history that people read.
  const alter = (change: string) =>
    act(async () => {
      await execute({ sql: `ALTER WAREHOUSE ${quote(name)} ${change}` });
      setSize(undefined);
      onChanged();
    });
  const resize = (event: Event) => {
    event.preventDefault();
    alter(`SET WORKERS = ${Number(size)}`);
  };
  const isSuspended = row.state === "SUSPENDED";
  const mayOperate = row.bytes_scanned != null;
  const actions = (
    <>
      <Status status={row.state} />
      <form class="row spacer end" onSubmit={resize}>
        <label class="check">
          Workers
          <input
            type="number"
            required
            min={1}
            max={1024}
            value={size ?? row.workers ?? ""}
            onInput={(event) => setSize(event.currentTarget.value)}
          />
        </label>
        <button type="submit" disabled={isBusy || !mayOperate || size === undefined || size === row.workers}>
          Resize
        </button>
        <button
          type="button"
          disabled={isBusy || !mayOperate}
          onClick={() => alter(isSuspended ? "RESUME" : "SUSPEND")}
        >
          <Icon name={isSuspended ? "play" : "pause"} /> {isSuspended ? "Resume" : "Suspend"}
        </button>
      </form>
    </>
  );
  const facts = {
    Running: count(row.running),
    Queued: <span class={Number(row.queued) ? "caution" : undefined}>{count(row.queued)}</span>,
    "Workers up": count(row.running_workers),
    Clusters: partOf(row.started_clusters, row.max_cluster_count),
    "Suspends after": Number(row.auto_suspend) ? duration(Number(row.auto_suspend) * 1000) : "Never",
    "Total worker time": duration(Number(row.worker_seconds) * 1000),
    "Total scanned": bytes(row.bytes_scanned),
  };
  return (
    <Card title={name} actions={actions}>
      <FailureBox failure={failure} />
      <Facts facts={facts} />
      {!mayOperate ? (
        <p class="nothing">Usage is shown to those who may operate this warehouse.</p>
      ) : usage ? (
        <Await query={usage}>{(rows) => <Usage warehouse={name} rows={rows} period={period} />}</Await>
      ) : (
        <p class="nothing">Usage is shown while any warehouse is running.</p>
      )}
      {workers.length > 0 && (
        <details class="workers">
          <summary>
            <Icon name="chevron" /> {plural(workers.length, "worker")}
          </summary>
          <Listing label={`Machines of ${name}`} columns={WORKER_COLUMNS} rows={workers} empty="" />
        </details>
      )}
    </Card>
  );
}
