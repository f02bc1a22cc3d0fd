// Plain advice from a profile. Each rule has a floor, below which following it would gain nothing.

import { bytes, compact, count, percent } from "../format";
import type { Operator, Plan } from "./plan";

export interface Advice {
  operator: Operator;
  finding: string;
  remedy: string;
}

type Rule = (operator: Operator) => Omit<Advice, "operator"> | undefined;

const MIN_SHUFFLED_BYTES = 1e6;
const MIN_BROADCAST_BYTES = 100e6;
const MIN_COLD_BYTES = 100e6;
const MIN_ROWS = 100_000;
const MIN_PARTITIONS = 8;
const MIN_SKEW = 1.8;

const isJoin = ({ name }: Operator) => /\bjoin\b/i.test(name);

/** The first operator that passes the test, going down while there is only one way. */
function below(operator: Operator, test: (operator: Operator) => unknown): Operator | undefined {
  if (test(operator)) return operator;
  const [only, other] = operator.inputs;
  return only && !other ? below(only, test) : undefined;
}

const tableOf = (operator: Operator) => {
  const scan = below(operator, ({ name }) => name === "Scan");
  return scan?.table ?? scan?.subject.split(" ")[0];
};

const shuffledJoin: Rule = (join) => {
  if (!isJoin(join)) return;
  // A shuffle under an aggregate serves the aggregate.
  const feeds = join.inputs.map((input) => below(input, ({ exchange, name }) => exchange || name === "Aggregate"));
  const shuffles = feeds.flatMap((feed) => (feed?.exchange === "Shuffle" ? [feed] : []));
  const moved = shuffles.reduce((sum, { bytesMoved = 0 }) => sum + bytesMoved, 0);
  if (moved < MIN_SHUFFLED_BYTES) return;
  const [first, second] = shuffles.map((shuffle) => ({ table: tableOf(shuffle), key: shuffle.subject }));
  const isShared = first?.table && second?.table && first.key === second.key;
  const steps = [first, second].flatMap((side) => (side?.table ? [`${side.table} ${side.key}`] : []));
  const what = isShared
    ? `both ${first.table} and ${second.table} ${first.key}`
    : steps.join(" and ") || `the joined tables ${first?.key}`;
  return {
    finding: `This join moved ${bytes(moved)} between workers.`,
    remedy: `Distribute ${what}, so that matching rows are already together.`,
  };
};

const largeBroadcast: Rule = (operator) => {
  if (operator.exchange !== "Broadcast" || (operator.bytesMoved ?? 0) < MIN_BROADCAST_BYTES) return;
  return {
    finding: `Copying ${tableOf(operator) ?? "one side of a join"} to every worker moved ${bytes(operator.bytesMoved)}.`,
    remedy: "Filter it first, select fewer of its columns, or distribute both tables by the join key.",
  };
};

const spill: Rule = ({ name, bytesSpilled }) => {
  if (!bytesSpilled) return;
  return {
    finding: `This ${name.toLowerCase()} ran out of memory and spilled ${bytes(bytesSpilled)} to disk.`,
    remedy: "Give it fewer rows or columns, or use a larger warehouse.",
  };
};

const poorPruning: Rule = (scan) => {
  const { partitions, details, rowGroups = 0, rowGroupsRead = 0 } = scan;
  const filters = details.filter((detail) => detail.startsWith("filter: "));
  if (!partitions || partitions.total < MIN_PARTITIONS || partitions.read < partitions.total * 0.9) return;
  if (filters.length === 0 || rowGroupsRead < rowGroups * 0.5) return;
  const column = filters.map((filter) => /^filter: (\w+) (?:[=<>]=? |IN |BETWEEN )/.exec(filter)?.[1]).find(Boolean);
  return {
    finding: `The scan of ${tableOf(scan)} read ${count(partitions.read)} of ${count(partitions.total)} partitions despite its filter.`,
    remedy: column
      ? `If the filter keeps few rows, cluster the table by ${column}.`
      : "Compare a bare column with a constant, and cluster the table by that column.",
  };
};

export const isSkewed = ({ skew = 1, rows = 0 }: Operator) => skew >= MIN_SKEW && rows >= MIN_ROWS;

/** Skew and bad estimates carry upward, so only the operator where they begin is named. */
const begins = (operator: Operator, test: (operator: Operator) => boolean) =>
  test(operator) && !operator.inputs.some(test);

const skew: Rule = (operator) => {
  const { name, exchange, partitions } = operator;
  // A shuffle deals the rows anew. A few partitions cannot be shared evenly, whatever their key.
  if (!(exchange === "Shuffle" ? isSkewed(operator) : begins(operator, isSkewed))) return;
  if (partitions && partitions.read < MIN_PARTITIONS) return;
  return {
    finding: `In ${name === "Scan" ? `the scan of ${tableOf(operator)}` : `this ${name.toLowerCase()}`}, the busiest thread had ${operator.skew?.toFixed(1)} times its share of the rows.`,
    remedy:
      name === "Scan"
        ? "The rows lie in a few partitions. If the table is distributed, choose a key with more distinct values."
        : "Look for a very common key, such as NULL or a default, and filter it out or treat it apart.",
  };
};

/** Too high an estimate is not reported: limits and join filters rightly cut rows short. */
export const isUnderestimated = ({ rows = 0, estimate }: Operator) =>
  estimate !== undefined && rows >= MIN_ROWS && rows > estimate * 20;

const growingJoin: Rule = (join) => {
  const taken = join.inputs.reduce((sum, { rows = Number.POSITIVE_INFINITY }) => sum + rows, 0);
  if (!isJoin(join) || (join.rows ?? 0) < Math.max(MIN_ROWS, taken * 10)) return;
  return {
    finding: `This join made ${compact(join.rows)} rows out of ${compact(taken)}.`,
    remedy: "Check for a missing condition, or for keys that repeat on both sides.",
  };
};

const badEstimate: Rule = (operator) => {
  if (!begins(operator, isUnderestimated) || growingJoin(operator)) return;
  return {
    finding: `This ${operator.name.toLowerCase()} gave ${compact(operator.rows)} rows where the planner expected ${compact(operator.estimate)}.`,
    remedy: "If a join above it is slow, steer it with a broadcast or shuffle hint.",
  };
};

const coldCache: Rule = (scan) => {
  const { cacheHits = 0, cacheMisses = 0, bytesRead = 0 } = scan;
  if (bytesRead < MIN_COLD_BYTES || cacheMisses <= cacheHits) return;
  return {
    finding: `The scan of ${tableOf(scan)} found ${percent(cacheHits / (cacheHits + cacheMisses))} of its data in the cache.`,
    remedy: "It should be faster next time. A longer AUTO_SUSPEND keeps the cache warm.",
  };
};

/** The gravest first. */
const RULES = [growingJoin, spill, shuffledJoin, largeBroadcast, poorPruning, skew, badEstimate, coldCache];

export const advise = ({ operators }: Plan): Advice[] =>
  RULES.flatMap((rule) =>
    operators.flatMap((operator) => {
      const advice = rule(operator);
      return advice ? [{ operator, ...advice }] : [];
    }),
  );
