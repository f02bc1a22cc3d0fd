import { useState } from "preact/hooks";
import type { Answer } from "../api";
import { duration, plural } from "../format";
import { link } from "../shell/route";
import { Grid } from "../ui/Grid";
import { Icon } from "../ui/Icon";
import { Empty, FailureBox, Tabs } from "../ui/parts";
import { toCsv } from "./csv";
import { Progress } from "./Progress";
import { ResultChart } from "./ResultChart";
import type { Run } from "./useRuns";

export const RUN_KEY = /Mac|iPad/.test(navigator.userAgent) ? "⌘" : "Ctrl";

const VIEWS = ["Results", "Chart"] as const;

function download(answer: Answer) {
  const href = URL.createObjectURL(new Blob([toCsv(answer)], { type: "text/csv" }));
  Object.assign(document.createElement("a"), { href, download: "results.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}

export function Results({ run }: { run?: Run }) {
  switch (run?.state) {
    case "running":
      return <Progress startedAt={run.startedAt} />;
    case "canceled":
      return (
        <div class="fill" role="status">
          <Empty icon="stop" title="Canceled" />
        </div>
      );
    case "failed":
      return <FailureBox failure={run.failure} />;
    case "done":
      return <Finished key={run.startedAt} answer={run.answer} elapsedMs={run.elapsedMs} />;
    default:
      return (
        <Empty icon="play" title="Results appear here">
          <kbd>{RUN_KEY}</kbd> <kbd>Enter</kbd> runs the selection, or the statement at the cursor.
        </Empty>
      );
  }
}

function Finished({ answer, elapsedMs }: { answer: Answer; elapsedMs: number }) {
  const [view, setView] = useState<(typeof VIEWS)[number]>("Results");
  const hasRows = answer.columns.length > 0;
  const size = `${answer.truncated ? "First " : ""}${plural(answer.rows.length, "row")}`;
  return (
    <>
      <div class="results-bar">
        {hasRows && <Tabs label="Result views" tabs={VIEWS} value={view} onChange={setView} />}
        <span role="status" class={answer.truncated ? "caution" : "muted"}>
          {hasRows ? size : answer.tag} · {duration(elapsedMs)}
        </span>
        {answer.query_id && (
          <a class="button quiet" href={link("history", answer.query_id)}>
            <Icon name="graph" /> Profile
          </a>
        )}
        {hasRows && (
          <button type="button" class="quiet" title={size} onClick={() => download(answer)}>
            <Icon name="download" /> Download CSV
          </button>
        )}
      </div>
      {answer.notices?.length ? (
        <ul class="notices" aria-label="Notices">
          {answer.notices.map((notice, index) => (
            <li key={index}>{notice}</li>
          ))}
        </ul>
      ) : null}
      {!hasRows ? (
        <Empty icon="check" title="Done" />
      ) : view === "Chart" ? (
        <ResultChart answer={answer} />
      ) : (
        <Grid label="Results" answer={answer} />
      )}
    </>
  );
}
