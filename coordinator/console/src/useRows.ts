import { useEffect, useState } from "preact/hooks";
import { type Failure, failureOf, lookUp, type Row, type Statement } from "./api";

export interface Rows {
  /** Undefined until the first answer. */
  rows?: Row[];
  failure?: Failure;
  reload: () => void;
}

/**
 * Runs a query whenever it changes, and again `everyMs` after each answer while the page is in view.
 * The old rows stay up during a reload, but are never shown for another query.
 */
export function useRows(statement: Statement | null, everyMs?: number): Rows {
  const key = JSON.stringify(statement);
  const [state, setState] = useState<{ key: string; rows?: Row[]; failure?: Failure }>();
  const [reloads, setReloads] = useState(0);

  useEffect(() => {
    if (!statement) return;
    const stop = new AbortController();
    let timer: number | undefined;
    const later = () => {
      if (everyMs) timer = window.setTimeout(() => (document.hidden ? later() : ask()), everyMs);
    };
    const ask = async () => {
      const outcome = await lookUp(statement, stop.signal).then(
        (rows) => ({ rows }),
        (error) => ({ failure: failureOf(error) }),
      );
      if (stop.signal.aborted) return;
      setState({ key, ...outcome });
      later();
    };
    ask();
    return () => {
      stop.abort();
      clearTimeout(timer);
    };
  }, [key, everyMs, reloads]);

  return { ...(state?.key === key ? state : {}), reload: () => setReloads((done) => done + 1) };
}
