import assert from "node:assert/strict";
import { test } from "node:test";
import { related } from "../src/tables/related";

const table = (name = "") => ({ database: "d", schema: "s", name });
const flows = (...pairs: string[]) =>
  pairs.map(([source, target]) => ({ source: table(source), target: table(target) }));

test("lineage follows a cycle once, and leaves out what merely shares a source", () => {
  const { tables, edges, isCut } = related(table("b"), flows("ab", "ax", "bb", "bc", "cd", "dc"), 10);
  assert.equal([...tables.values()].map(({ name }) => name).join(""), "bacd");
  assert.equal(edges.length, 4);
  assert.equal(isCut, false);
});

test("lineage says when it stops short", () => {
  assert.equal(related(table("a"), flows("ab", "bc"), 1).isCut, true);
});
