import { useMemo, useState } from "preact/hooks";
import type { Answer } from "../api";
import { Plot, type PlotKind } from "../ui/Plot";
import { Empty } from "../ui/parts";
import { Select } from "../ui/Select";
import { isNumeric, isTemporal } from "../values";
import { MAX_POINTS, numericColumns, shapeRows, suggest } from "./chartChoice";

export function ResultChart({ answer }: { answer: Answer }) {
  const [choice, setChoice] = useState(() => suggest(answer));
  const data = useMemo(() => choice && shapeRows(answer, choice), [answer, choice]);
  if (!choice || !data)
    return (
      <Empty icon="graph" title="Nothing to chart">
        A chart needs a column of numbers.
      </Empty>
    );

  const columns = answer.columns.map((name, index): [string, string] => [String(index), name]);
  const xType = answer.types[choice.x];
  const kinds = Object.keys(MAX_POINTS).filter((kind) => kind !== "Scatter" || isNumeric(xType));
  const toggle = (y: number) =>
    setChoice({ ...choice, ys: choice.ys.includes(y) ? choice.ys.filter((other) => other !== y) : [...choice.ys, y] });
  const setX = (x: number) =>
    setChoice({ ...choice, x, kind: choice.kind === "Scatter" && !isNumeric(answer.types[x]) ? "Bar" : choice.kind });
  const label = `${choice.kind} chart of ${choice.ys.map((y) => answer.columns[y]).join(", ")} by ${answer.columns[choice.x]}`;
  return (
    <div class="result-chart">
      <Plot label={label} kind={choice.kind} data={data} hasNames={!isNumeric(xType) && !isTemporal(xType)} />
      <div class="chart-options">
        <Select
          label="Chart type"
          value={choice.kind}
          options={kinds}
          onChange={(kind) =>
            setChoice({ ...choice, kind: kind as PlotKind, split: kind === "Pie" ? undefined : choice.split })
          }
        />
        <Select label="X axis" value={String(choice.x)} options={columns} onChange={(x) => setX(Number(x))} />
        {choice.kind !== "Pie" && (
          <Select
            label="Split by"
            value={String(choice.split ?? "")}
            options={[["", "Nothing"], ...columns]}
            onChange={(split) => setChoice({ ...choice, split: split ? Number(split) : undefined })}
          />
        )}
        <fieldset>
          <legend>{choice.kind === "Scatter" ? "Values" : "Sum of"}</legend>
          {numericColumns(answer).map((y) => (
            <label key={y} class="check">
              <input type="checkbox" checked={choice.ys.includes(y)} onChange={() => toggle(y)} />
              {answer.columns[y]}
            </label>
          ))}
        </fieldset>
        {(data.isCut || answer.truncated) && (
          <p class="caution">Some rows are left out. Group or filter them in SQL to chart them all.</p>
        )}
      </div>
    </div>
  );
}
