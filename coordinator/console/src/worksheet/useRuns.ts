import type { EditorView } from "@codemirror/view";
import { useEffect, useRef, useState } from "preact/hooks";
import { type Answer, execute, type Failure, failureOf } from "../api";
import { clearUnderline, type Piece, underline } from "./Editor";

const MAX_ROWS = 100_000;

/** Finds this tab's statement in pg_stat_activity. `randomUUID` would be missing over plain HTTP. */
export const APPLICATION_NAME = `console-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;

export type Run = { startedAt: number } & (
  | { state: "running" }
  | { state: "canceled" }
  | { state: "failed"; failure: Failure }
  | { state: "done"; answer: Answer; elapsedMs: number }
);

/** The last run of each worksheet. They share one session, so only one runs at a time. */
export function useRuns(database: string) {
  const [runs, setRuns] = useState<Record<number, Run | undefined>>({});
  const running = useRef<{ sheet: number; stop: AbortController; isForgotten?: boolean } | null>(null);
  const put = (sheet: number, run?: Run) => setRuns((all) => ({ ...all, [sheet]: run }));
  const cancel = () => running.current?.stop.abort();
  useEffect(() => cancel, []);

  /** Says whether the statement succeeded. */
  async function start(sheet: number, view: EditorView, piece: Piece): Promise<boolean> {
    if (running.current) return false;
    const stop = new AbortController();
    const startedAt = performance.now();
    running.current = { sheet, stop };
    clearUnderline(view);
    put(sheet, { startedAt, state: "running" });
    const settings = { query_profile: "on", application_name: APPLICATION_NAME };
    const run = await execute(
      { sql: piece.sql, database, settings, keep_session: true, max_rows: MAX_ROWS },
      stop.signal,
    ).then(
      (answer): Run => ({ startedAt, state: "done", answer, elapsedMs: performance.now() - startedAt }),
      (error): Run =>
        stop.signal.aborted
          ? { startedAt, state: "canceled" }
          : { startedAt, state: "failed", failure: underline(view, piece, failureOf(error)) },
    );
    if (!running.current.isForgotten) put(sheet, run);
    running.current = null;
    return run.state === "done";
  }

  function forget(sheet: number) {
    if (running.current?.sheet === sheet) {
      running.current.isForgotten = true;
      cancel();
    }
    put(sheet);
  }

  return { runs, isRunning: Object.values(runs).some((run) => run?.state === "running"), start, cancel, forget };
}
