import { useEffect, useMemo, useRef } from "preact/hooks";
import { bytes, compact, duration, partOf, percent } from "../format";
import { Diagram } from "../ui/Diagram";
import type { GraphShape } from "../ui/layout";
import { Bar } from "../ui/parts";
import { isSkewed, isUnderestimated } from "./advice";
import type { Operator, Plan } from "./plan";

function marksOf(operator: Operator) {
  const { partitions, bytesMoved, bytesSpilled, skew = 1 } = operator;
  return [
    partitions && partitions.total > 0 && { text: `${partOf(partitions.read, partitions.total)} partitions`, tone: "" },
    bytesMoved !== undefined && { text: `${bytes(bytesMoved)} moved`, tone: "info" },
    bytesSpilled && { text: `${bytes(bytesSpilled)} spilled`, tone: "bad" },
    isSkewed(operator) && { text: `skew ${skew.toFixed(1)}×`, tone: "warn" },
  ].flatMap((mark) => mark || []);
}

const shapeOf = ({ operators, stages }: Plan): GraphShape => ({
  flow: "up",
  groups: stages,
  nodes: operators.map((operator) => ({
    id: operator.id,
    group: operator.stage?.id,
    width: 270,
    height: marksOf(operator).length ? 88 : 64,
  })),
  edges: operators.flatMap(({ id, inputs }) =>
    inputs.map((input) => ({ from: input.id, to: id, width: 1 + Math.log10(1 + (input.rows ?? 0)) / 3 })),
  ),
});

interface Props {
  plan: Plan;
  slowest?: Operator;
  chosen?: Operator;
  onChoose: (operator: Operator) => void;
}

export function PlanGraph({ plan, slowest, chosen, onChoose }: Props) {
  const shape = useMemo(() => shapeOf(plan), [plan]);
  const byId = useMemo(() => new Map(plan.operators.map((operator) => [operator.id, operator])), [plan]);
  const chosenNode = useRef<HTMLButtonElement>(null);
  useEffect(
    () => chosenNode.current?.scrollIntoView({ block: "nearest", inline: "nearest", behavior: "smooth" }),
    [chosen],
  );
  return (
    <Diagram label="Query plan" shape={shape} focus={slowest?.id}>
      {(id) => {
        const operator = byId.get(id);
        if (!operator) return null;
        const share = (operator.timeMs ?? 0) / (plan.busyMs || 1);
        const marks = marksOf(operator);
        return (
          <button
            type="button"
            ref={operator === chosen ? chosenNode : undefined}
            class={`node ${operator.exchange ? "exchange" : ""} ${share >= 0.25 ? "hot" : ""}`}
            title={operator.title}
            aria-pressed={operator === chosen}
            onClick={() => onChoose(operator)}
          >
            <span class="node-title">
              <strong>{operator.name}</strong> {operator.subject}
            </span>
            <span class="node-figures">
              <span class={isUnderestimated(operator) ? "caution" : undefined}>
                {compact(operator.rows)} {operator.rows === 1 ? "row" : "rows"}, est. {compact(operator.estimate)}
              </span>
              <span>
                {duration(operator.timeMs)} · {percent(share)}
              </span>
            </span>
            <Bar share={share} />
            {marks.length > 0 && (
              <span class="node-marks">
                {marks.map(({ text, tone }) => (
                  <span key={text} class={`badge ${tone}`}>
                    {text}
                  </span>
                ))}
              </span>
            )}
          </button>
        );
      }}
    </Diagram>
  );
}
