import assert from "node:assert/strict";
import { test } from "node:test";
import { placeKeys } from "../src/tables/keyAxis";

const places = (...keys: string[]) => [...placeKeys(keys).values()];

test("numbers and times are placed to scale", () => {
  assert.deepEqual(places("100", "0", "9", "0"), [0, 0.09, 1]);
  assert.deepEqual(places("2024-01-01", "2024-01-02", "2024-01-11"), [0, 0.1, 1]);
  assert.deepEqual(places("2024-01-01 00:00:00+00", "2024-01-01 06:00:00+00", "2024-01-02 00:00:00+00"), [0, 0.25, 1]);
});

test("other keys are spaced evenly", () => {
  assert.deepEqual(places("a", "b", "z"), [0, 0.5, 1]);
  assert.deepEqual(places("2024-01-01", "2024-01-02", "infinity"), [0, 0.5, 1]);
  assert.deepEqual(places("7"), [0]);
});
