// Reads the JSON of EXPLAIN (ANALYZE, FORMAT JSON). Any figure may be missing.

export interface Stage {
  id: string;
  title: string;
}

export interface Operator {
  id: string;
  title: string;
  /** The title is these two: "Join" and "on a = b". */
  name: string;
  subject: string;
  details: string[];
  inputs: Operator[];
  /** An exchange lies between stages, and so has none. */
  stage?: Stage;
  exchange?: string;
  table?: string;
  partitions?: { read: number; total: number };
  estimate?: number;
  rows?: number;
  timeMs?: number;
  bytesMoved?: number;
  bytesRead?: number;
  bytesSpilled?: number;
  skew?: number;
  rowGroups?: number;
  rowGroupsRead?: number;
  cacheHits?: number;
  cacheMisses?: number;
  rowsDropped?: number;
}

export interface Plan {
  /** Each comes before its inputs. */
  operators: Operator[];
  stages: Stage[];
  /** Summed over operators and threads, so it can exceed the query's duration. */
  busyMs: number;
}

interface Node {
  "Node Type"?: string;
  Details?: string[];
  Table?: string;
  Plans?: Node[];
  [figure: string]: unknown;
}

const EXCHANGE = /^(Shuffle|Broadcast|Gather)(.*) from stage (\d+) on (\d+ workers?)$/s;
const NAMED = /^(Scan|[^:]*?)(?:: | (?=on |by )|(?<=^Scan) |, |$)(.*)$/s;

function readOperator(node: Node, id: string): Operator {
  const figure = (key: string) => (typeof node[key] === "number" ? node[key] : undefined);
  const title = node["Node Type"] ?? "";
  const details = node.Details ?? [];
  const exchange = EXCHANGE.exec(title);
  const [, name = title, subject = ""] = exchange ?? NAMED.exec(title) ?? [];
  const partitions = details.map((detail) => /^partitions: (\d+) of (\d+)/.exec(detail)).find(Boolean);
  return {
    id,
    title,
    name,
    subject: subject.trim(),
    details,
    inputs: [],
    exchange: exchange?.[1],
    table: node.Table,
    partitions: partitions ? { read: Number(partitions[1]), total: Number(partitions[2]) } : undefined,
    estimate: figure("Plan Rows"),
    rows: figure("Actual Rows"),
    timeMs: figure("Actual Time"),
    bytesMoved: figure("Bytes"),
    bytesRead: figure("Bytes Read"),
    bytesSpilled: figure("Bytes Spilled"),
    skew: figure("Skew"),
    rowGroups: figure("Row Groups"),
    rowGroupsRead: figure("Row Groups Read"),
    cacheHits: figure("Cache Hits"),
    cacheMisses: figure("Cache Misses"),
    rowsDropped: figure("Rows Dropped by Join Filters"),
  };
}

export function readPlan(json: string): Plan | undefined {
  const operators: Operator[] = [];
  const stages = new Set<Stage>();
  const visit = (node: Node, stage: Stage, prefix: string): Operator => {
    const operator = readOperator(node, `operator ${operators.length}`);
    operators.push(operator);
    const [, , , number, workers] = EXCHANGE.exec(operator.title) ?? [];
    if (!operator.exchange) {
      operator.stage = stage;
      stages.add(stage);
    }
    const below = operator.exchange
      ? { id: `below ${operator.id}`, title: `${prefix}Stage ${number} · ${workers}` }
      : stage;
    operator.inputs = (node.Plans ?? []).map((input) => visit(input, below, prefix));
    return operator;
  };
  try {
    const [root] = JSON.parse(json);
    // A statement may run several plans, each of which numbers its stages from 1.
    const plans: Node[] = [...(root["Earlier Plans"] ?? []), root.Plan].filter(Boolean);
    for (const [index, plan] of plans.entries()) {
      const prefix = plans.length > 1 ? `Plan ${index + 1} · ` : "";
      visit(plan, { id: `plan ${index}`, title: `${prefix}Coordinator` }, prefix);
    }
  } catch {
    return undefined;
  }
  const busyMs = operators.reduce((sum, { timeMs = 0 }) => sum + timeMs, 0);
  return operators.length ? { operators, stages: [...stages], busyMs } : undefined;
}
