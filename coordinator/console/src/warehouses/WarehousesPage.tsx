import { useState } from "preact/hooks";
import { CONSOLE_TAG } from "../api";
import { Await, Page } from "../ui/parts";
import { Select } from "../ui/Select";
import { useRows } from "../useRows";
import { PERIODS, type Period, usageQuery } from "./Usage";
import { Warehouse } from "./Warehouse";

const LOAD_MS = 2000;
const USAGE_MS = 60_000;

export function WarehousesPage() {
  const [period, setPeriod] = useState<Period>("Last hour");
  const warehouses = useRows({ sql: "SELECT * FROM system.warehouses ORDER BY name" }, LOAD_MS);
  const workers = useRows({ sql: "SELECT * FROM system.workers ORDER BY name" }, 2 * LOAD_MS);
  // Reading the usage takes a warehouse. Looking at this page must not resume one, nor keep one from suspending.
  const started = warehouses.rows?.filter((row) => row.state === "STARTED") ?? [];
  const alwaysOn = started.find((row) => !Number(row.auto_suspend));
  const warehouse = (alwaysOn ?? started[0])?.name;
  const usage = useRows(
    warehouse ? { ...usageQuery(period), settings: { query_tag: CONSOLE_TAG, warehouse } } : null,
    alwaysOn && USAGE_MS,
  );
  return (
    <Page
      title="Warehouses"
      lead="Groups of workers that run queries. Resize one while it runs, or suspend it to stop its meter."
      actions={
        <Select
          label="Usage"
          value={period}
          options={Object.keys(PERIODS)}
          onChange={(next) => setPeriod(next as Period)}
        />
      }
    >
      <Await query={warehouses}>
        {(rows) =>
          rows.map((row) => (
            <Warehouse
              key={row.name}
              row={row}
              workers={workers.rows?.filter((worker) => worker.warehouse === row.name) ?? []}
              usage={warehouse ? usage : undefined}
              period={period}
              onChanged={warehouses.reload}
            />
          ))
        }
      </Await>
    </Page>
  );
}
