import assert from "node:assert/strict";
import { test } from "node:test";
import { sortRows } from "../src/ui/gridModel";
import { shapeRows, suggest } from "../src/worksheet/chartChoice";
import { toCsv } from "../src/worksheet/csv";

test("CSV disarms formulas in names and text, and leaves negative numbers alone", () => {
  const rows = [
    ["=1+1", "-1.5"],
    [" @a", null],
    ["-2", "1e-07"],
    ['a"\nb', "0"],
    ["", "0"],
  ];
  assert.equal(
    toCsv({ columns: ["+a", "b"], types: ["text", "numeric"], rows }),
    `\uFEFF'+a,b\r\n'=1+1,-1.5\r\n' @a,\r\n'-2,1e-07\r\n"a""\nb",0\r\n"",0\r\n`,
  );
});

test("the grid sorts numbers by every digit, with NULL last", () => {
  const sorted = ["-9007199254740993", "-9007199254740992", "9", "10", "9007199254740992", "9007199254740993", null];
  const rows = sorted.toReversed().map((value) => [value]);
  assert.deepEqual(sortRows({ rows, types: ["bigint"] }, { column: 0, direction: "ascending" }).flat(), sorted);
});

test("dates and a category make a line for each category, in order of time", () => {
  const result = {
    columns: ["region", "day", "store_id", "sold"],
    types: ["text", "date", "integer", "bigint"],
    rows: [
      ["east", "2030-01-02", "1", "5"],
      ["east", "2030-01-02", "2", "1"],
      ["west", "2030-01-01", "3", "7"],
    ],
  };
  const choice = suggest(result);
  assert.equal(choice?.kind, "Line");
  assert.deepEqual(shapeRows(result, choice), {
    labels: ["2030-01-01", "2030-01-02"],
    series: [
      { name: "east", values: [null, 6] },
      { name: "west", values: [7, null] },
    ],
    isCut: false,
  });
});

test("columns with one name stay separate series", () => {
  const result = { columns: ["k", "sum", "sum"], types: ["text", "bigint", "bigint"], rows: [["a", "1", "2"]] };
  assert.deepEqual(
    shapeRows(result, { kind: "Bar", x: 0, ys: [1, 2] }).series.map(({ values }) => values),
    [[1], [2]],
  );
});
