import { useEffect, useState } from "preact/hooks";
import { type Answer, execute } from "../api";
import { qualified, type TableName } from "../names";
import { Grid } from "../ui/Grid";
import { FailureBox, Spinner } from "../ui/parts";
import { useAction } from "../ui/useAction";

export function Preview({ table }: { table: TableName }) {
  const [answer, setAnswer] = useState<Answer>();
  const { act, failure } = useAction();
  useEffect(() => {
    const stop = new AbortController();
    // Not tagged as the console's own, since it reads the user's data.
    act(() =>
      execute({ sql: `SELECT * FROM ${qualified(table)} LIMIT 200`, database: table.database }, stop.signal).then(
        setAnswer,
      ),
    );
    return () => stop.abort();
  }, []);
  if (failure) return <FailureBox failure={failure} />;
  return <div class="card preview">{answer ? <Grid label="Preview" answer={answer} /> : <Spinner />}</div>;
}
