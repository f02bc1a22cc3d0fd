import assert from "node:assert/strict";
import { test } from "node:test";
import { advise } from "../src/profile/advice";
import { readPlan } from "../src/profile/plan";

const node = (title: string, figures: object = {}, ...inputs: object[]) => ({
  "Node Type": title,
  ...figures,
  Plans: inputs,
});

function planOf(root: object) {
  const plan = readPlan(JSON.stringify([{ Plan: root }]));
  assert.ok(plan);
  return plan;
}

const adviceFor = (root: object) => advise(planOf(root)).map(({ finding, remedy }) => `${finding} ${remedy}`);

const shuffled = (table: string, stage: number, Bytes: number) =>
  node(`Shuffle by id from stage ${stage} on 2 workers`, { Bytes }, node(`Scan ${table}`, { Table: table }));

test("an exchange divides stages", () => {
  const { operators } = planOf(node("Limit 1", {}, shuffled("a", 1, 0)));
  assert.deepEqual(
    operators.map(({ name, stage }) => [name, stage?.title]),
    [
      ["Limit 1", "Coordinator"],
      ["Shuffle", undefined],
      ["Scan", "Stage 1 · 2 workers"],
    ],
  );
});

test("a join that moves much names the tables and the key", () => {
  const join = (bytes: number) => node("Join on id = id", {}, shuffled("a", 1, bytes), shuffled("b", 2, bytes));
  assert.match(adviceFor(join(1e9)).join(), /^This join moved 2 GB between workers. Distribute both a and b by id,/);
  assert.deepEqual(adviceFor(join(1e3)), []);
});

test("only a filter that skips nothing suggests clustering", () => {
  const scan = (...Details: string[]) => adviceFor(node("Scan t", { Details }));
  assert.match(scan("filter: day > '2030-01-01'", "partitions: 120 of 120").join(), /cluster the table by day/);
  assert.deepEqual(scan("filter: day > '2030-01-01'", "partitions: 3 of 120"), []);
  assert.deepEqual(scan("partitions: 120 of 120"), []);
});

test("a bad estimate is blamed on the operator where it begins", () => {
  const wrong = { "Plan Rows": 10, "Actual Rows": 1e6 };
  assert.match(adviceFor(node("Sort by a", wrong, node("Scan t", wrong))).join("\n"), /^This scan gave 1M rows.*$/);
});

test("skew is blamed on a key only where there are enough rows and partitions to share", () => {
  const skewed = { Skew: 3, "Actual Rows": 1e6 };
  const scan = (partitions: number, figures = skewed) =>
    node("Scan t", { ...figures, Details: [`partitions: ${partitions} of ${partitions}`] });
  assert.match(adviceFor(node("Sort by a", skewed, scan(40))).join("\n"), /^In the scan of t, .*$/);
  assert.deepEqual(adviceFor(scan(2)), []);
  assert.deepEqual(adviceFor(scan(40, { Skew: 3, "Actual Rows": 96 })), []);
  assert.match(adviceFor(node("Shuffle by a from stage 1 on 2 workers", skewed, scan(2))).join(), /^In this shuffle/);
});

test("what is not a plan gives no profile", () => {
  for (const json of ["", "[]", '[{"Plan": null}]']) assert.equal(readPlan(json), undefined);
});
