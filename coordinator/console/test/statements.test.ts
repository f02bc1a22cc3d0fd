import assert from "node:assert/strict";
import { test } from "node:test";
import { type Span, splitStatements, statementAt, wordAt } from "../src/worksheet/statements";

const cut = (text: string, span?: Span) => text.slice(span?.from, span?.to);
const split = (text: string) => splitStatements(text).map((span) => cut(text, span));

test("a semicolon in a string, a name or a comment ends nothing", () => {
  for (const inside of [
    "'a;''b;'",
    "E'\\';'",
    '"a;"',
    "$$;$$",
    "$x$ $$; $x$",
    "/* /* ; */ ; */ 1",
    "-- ;\n1",
    "a$b$",
    "'\\'",
  ]) {
    assert.deepEqual(split(`select ${inside}; ; select 2`), [`select ${inside};`, "select 2"]);
  }
});

test("an unclosed string runs to the end", () => {
  assert.deepEqual(split("select 'a; drop table t"), ["select 'a; drop table t"]);
});

test("the cursor picks its own statement, or the one just typed", () => {
  const text = "select 1; \n  select 2;\n\n";
  assert.deepEqual(
    [0, 9, 10, 11, text.length].map((cursor) => cut(text, statementAt(text, cursor))),
    ["select 1;", "select 1;", "select 1;", "select 2;", "select 2;"],
  );
  assert.equal(statementAt("-- nothing", 3), undefined);
});

test("an error's column counts characters, not UTF-16 units", () => {
  const sql = "select\n'😀', t.nope from";
  assert.equal(cut(sql, wordAt(sql, 2, 6)), "t.nope");
  assert.equal(cut(sql, wordAt(sql, 2, 17)), "m");
});
