import { useMemo, useState } from "preact/hooks";
import { bytes, count, duration, partOf } from "../format";
import { Icon, IconButton } from "../ui/Icon";
import { Bar, Card, Facts } from "../ui/parts";
import { advise } from "./advice";
import { PlanGraph } from "./PlanGraph";
import type { Operator, Plan } from "./plan";

const SLOWEST = 5;

export function Profile({ plan, sql }: { plan: Plan; sql: string }) {
  const advice = useMemo(() => advise(plan), [plan]);
  const slowest = plan.operators.toSorted((a, b) => (b.timeMs ?? 0) - (a.timeMs ?? 0)).slice(0, SLOWEST);
  const [chosen, choose] = useState<Operator>();
  return (
    <div class="profile">
      <div class="card">
        <PlanGraph plan={plan} slowest={slowest[0]} chosen={chosen} onChoose={choose} />
      </div>
      <div class="stack">
        {chosen && (
          <Card
            title="Operator"
            actions={<IconButton icon="close" label="Close operator" onClick={() => choose(undefined)} />}
          >
            <pre class="sql">{[chosen.title, ...chosen.details].join("\n")}</pre>
            <OperatorFacts operator={chosen} />
          </Card>
        )}
        <Card title="Advice">
          {advice.length === 0 && <p class="nothing">Nothing stands out in this query.</p>}
          {advice.map(({ operator, finding, remedy }, index) => (
            <button key={index} type="button" class="entry advice" onClick={() => choose(operator)}>
              <Icon name="bulb" />
              <span>
                <strong>{finding}</strong> {remedy}
              </span>
            </button>
          ))}
        </Card>
        <Card title="SQL">
          <pre class="sql">{sql}</pre>
        </Card>
        <Card title="Slowest operators">
          {slowest.map((operator) => (
            <button key={operator.id} type="button" class="entry slow" onClick={() => choose(operator)}>
              <span>{operator.title}</span>
              <span class="muted">{duration(operator.timeMs)}</span>
              <Bar share={(operator.timeMs ?? 0) / (plan.busyMs || 1)} />
            </button>
          ))}
        </Card>
      </div>
    </div>
  );
}

function OperatorFacts({ operator }: { operator: Operator }) {
  const known = (value: number | undefined, write: (value: number) => string) =>
    value === undefined ? undefined : write(value);
  const facts = {
    Stage: operator.stage?.title,
    "Time, over all threads": known(operator.timeMs, duration),
    Rows: known(operator.rows, count),
    "Estimated rows": known(operator.estimate, count),
    "Row groups read": known(operator.rowGroups, (all) => partOf(operator.rowGroupsRead, all)),
    "Bytes read": known(operator.bytesRead, bytes),
    "Cache hits": known(operator.cacheHits, (hits) => partOf(hits, hits + (operator.cacheMisses ?? 0))),
    "Rows dropped by join filters": known(operator.rowsDropped || undefined, count),
    "Bytes moved": known(operator.bytesMoved, bytes),
    "Bytes spilled": known(operator.bytesSpilled, bytes),
    Skew: known(operator.skew, (skew) => `${skew.toFixed(1)}×`),
  };
  return <Facts look="list" facts={facts} />;
}
