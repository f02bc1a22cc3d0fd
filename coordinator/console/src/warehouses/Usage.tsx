import { useMemo } from "preact/hooks";
import type { Row } from "../api";
import { bytes, duration } from "../format";
import { Plot } from "../ui/Plot";

export const PERIODS = {
  "Last hour": { bars: 60, barSeconds: 60 },
  "Last day": { bars: 48, barSeconds: 1800 },
  "Last week": { bars: 56, barSeconds: 10_800 },
};

export type Period = keyof typeof PERIODS;

/** `age` counts bars back from the server's present, so the browser's clock only labels them. */
export function usageQuery(period: Period) {
  const { bars, barSeconds } = PERIODS[period];
  const bar = (time: string) => `floor(extract(epoch FROM ${time}) / ${barSeconds})`;
  return {
    sql: `
      SELECT warehouse, ${bar("now()")} - ${bar("recorded_at")} AS age,
        sum(worker_seconds) AS worker_seconds, sum(bytes_scanned) AS bytes_scanned
      FROM system.warehouse_usage WHERE recorded_at > now() - interval '${bars * barSeconds} seconds' GROUP BY 1, 2`,
  };
}

const MEASURES = [
  { name: "Worker time", column: "worker_seconds", format: (seconds: number) => duration(seconds * 1000) },
  { name: "Data scanned", column: "bytes_scanned", format: bytes },
];

export function Usage({ warehouse, rows, period }: { warehouse: string; rows: Row[]; period: Period }) {
  const charts = useMemo(() => {
    const { bars, barSeconds } = PERIODS[period];
    const byAge = new Map(rows.filter((row) => row.warehouse === warehouse).map((row) => [Number(row.age), row]));
    const ages = Array.from({ length: bars }, (_, index) => bars - 1 - index);
    const clock = new Intl.DateTimeFormat(undefined, {
      weekday: period === "Last week" ? "short" : undefined,
      hour: "numeric",
      minute: "2-digit",
    });
    const newest = Math.floor(Date.now() / 1000 / barSeconds);
    const labels = ages.map((age) => clock.format((newest - age) * barSeconds * 1000));
    return MEASURES.map(({ name, column, format }) => {
      const values = ages.map((age) => Number(byAge.get(age)?.[column] ?? 0));
      return {
        name,
        format,
        total: values.reduce((sum, value) => sum + value),
        data: { labels, series: [{ name, values }] },
      };
    });
  }, [warehouse, rows, period]);
  return (
    <div class="usage">
      {charts.map(({ name, format, total, data }) => (
        <div key={name}>
          <h3>
            {name}{" "}
            <span class="muted">
              {format(total)} in the {period.toLowerCase()}
            </span>
          </h3>
          {total > 0 ? (
            <Plot label={`${name} of ${warehouse}`} kind="Bar" data={data} format={format} />
          ) : (
            <p class="nothing">None recorded.</p>
          )}
        </div>
      ))}
    </div>
  );
}
