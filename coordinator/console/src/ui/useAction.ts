import { useState } from "preact/hooks";
import { type Failure, failureOf } from "../api";

/** The state of a request that a button starts. */
export function useAction() {
  const [isBusy, setBusy] = useState(false);
  const [failure, setFailure] = useState<Failure>();
  const act = async (action: () => Promise<unknown>) => {
    setBusy(true);
    setFailure(undefined);
    await action().catch((error) => setFailure(failureOf(error)));
    setBusy(false);
  };
  return { act, isBusy, failure };
}
