import { Graph, layout } from "@dagrejs/dagre";

export interface Point {
  x: number;
  y: number;
}

export interface Box {
  left: number;
  top: number;
  width: number;
  height: number;
}

export interface GraphShape {
  /** Edges point up the page or to the right. */
  flow: "up" | "right";
  nodes: { id: string; width: number; height: number; group?: string }[];
  groups?: { id: string; title: string }[];
  edges: { from: string; to: string; width?: number }[];
}

/** Each edge leaves the middle of one side and meets the middle of the opposite side, through dagre's bends. */
function route(from: Box, bends: Point[], to: Box, isUp: boolean): string {
  const start = isUp
    ? { x: from.left + from.width / 2, y: from.top }
    : { x: from.left + from.width, y: from.top + from.height / 2 };
  const end = isUp ? { x: to.left + to.width / 2, y: to.top + to.height } : { x: to.left, y: to.top + to.height / 2 };
  let last = start;
  let path = `M${start.x} ${start.y}`;
  for (const next of [...bends, end]) {
    const [x, y] = [(last.x + next.x) / 2, (last.y + next.y) / 2];
    path += isUp
      ? `C${last.x} ${y} ${next.x} ${y} ${next.x} ${next.y}`
      : `C${x} ${last.y} ${x} ${next.y} ${next.x} ${next.y}`;
    last = next;
  }
  return path;
}

/** Dagre gives a point in each gap and in each column that an edge crosses. It must stay level through a column. */
function passes(points: Point[], columnWidth: number): Point[] {
  const crossings = points.slice(1, -1).filter((_, index) => index % 2 === 1);
  return crossings.flatMap(({ x, y }) => [-1, 1].map((side) => ({ x: x + (side * columnWidth) / 2, y })));
}

export function layOut({ flow, nodes, groups = [], edges }: GraphShape) {
  const isUp = flow === "up";
  const graph = new Graph({ compound: groups.length > 0 });
  graph.setGraph({
    rankdir: isUp ? "BT" : "LR",
    nodesep: 28,
    ranksep: isUp ? 34 : 64,
    marginx: 28,
    marginy: 28,
  });
  for (const { id } of groups) graph.setNode(id, {});
  for (const { id, width, height, group } of nodes) {
    graph.setNode(id, { width, height });
    if (group) graph.setParent(id, group);
  }
  for (const { from, to } of edges) graph.setEdge(from, to, {});
  layout(graph);

  const box = (id: string): Box => {
    const { x, y, width, height } = graph.node(id);
    return { left: x - width / 2, top: y - height / 2, width, height };
  };
  const { width = 0, height = 0 } = graph.graph();
  return {
    width: width as number,
    height: height as number,
    nodes: nodes.map(({ id }) => ({ id, box: box(id) })),
    groups: groups.map((group) => ({ ...group, box: box(group.id) })),
    edges: edges.map((edge) => {
      const [from, to] = [box(edge.from), box(edge.to)];
      const bends = isUp ? [] : passes(graph.edge(edge.from, edge.to).points, from.width);
      return { ...edge, path: route(from, bends, to, isUp) };
    }),
  };
}
