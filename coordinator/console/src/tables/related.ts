import type { TableName } from "../names";

export interface Flow {
  source: TableName;
  target: TableName;
}

export const idOf = ({ database, schema, name }: TableName) => JSON.stringify([database, schema, name]);

/** What feeds a table and what it feeds, nearest first, up to `limit` tables each way. Flows may form a cycle. */
export function related(table: TableName, flows: Flow[], limit: number) {
  const tables = new Map([[idOf(table), table]]);
  const edges = new Map<string, { from: string; to: string }>();
  let isCut = false;
  for (const [near, far] of [
    ["target", "source"],
    ["source", "target"],
  ] as const) {
    const leaving = new Map(flows.map((flow) => [idOf(flow[near]), [] as Flow[]]));
    for (const flow of flows) leaving.get(idOf(flow[near]))?.push(flow);
    const reached = new Set([idOf(table)]);
    for (const id of reached) {
      for (const flow of leaving.get(id) ?? []) {
        const next = idOf(flow[far]);
        if (!reached.has(next) && reached.size > limit) isCut = true;
        else if (next !== id) {
          reached.add(next);
          tables.set(next, flow[far]);
          const [from, to] = [idOf(flow.source), idOf(flow.target)];
          edges.set(from + to, { from, to });
        }
      }
    }
  }
  return { tables, edges: [...edges.values()], isCut };
}
