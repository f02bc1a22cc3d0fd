import type { ComponentChildren } from "preact";
import { useEffect, useLayoutEffect, useMemo, useRef, useState } from "preact/hooks";
import { IconButton } from "./Icon";
import { type Box, type GraphShape, layOut } from "./layout";

const READABLE_ZOOM = 0.7;

const place = ({ left, top, width, height }: Box) => ({
  left: `${left}px`,
  top: `${top}px`,
  width: `${width}px`,
  height: `${height}px`,
});

/** A graph to drag and zoom. Its nodes are ordinary elements, so they take focus and wrap their text. */
export function Diagram({
  label,
  shape,
  focus,
  children,
}: {
  label: string;
  shape: GraphShape;
  /** The node on which a graph too large to fit opens. By default, the first. */
  focus?: string;
  children: (id: string) => ComponentChildren;
}) {
  const { width, height, nodes, groups, edges } = useMemo(() => layOut(shape), [shape]);
  const view = useRef<HTMLDivElement>(null);
  const [zoom, setZoom] = useState(1);
  const fitting = () =>
    Math.min(1, (view.current?.clientWidth ?? width) / width, (view.current?.clientHeight ?? height) / height);
  useLayoutEffect(() => setZoom(Math.max(fitting(), READABLE_ZOOM)), [shape]);
  useEffect(() => {
    const [box, port] = [(nodes.find(({ id }) => id === focus) ?? nodes[0])?.box, view.current];
    if (!box || !port) return;
    const scale = Math.max(fitting(), READABLE_ZOOM);
    port.scrollTo(
      (box.left + box.width / 2) * scale - port.clientWidth / 2,
      (box.top + box.height / 2) * scale - port.clientHeight / 2,
    );
  }, [nodes]);
  const drag = (event: PointerEvent) => {
    if (event.buttons === 1 && event.pointerType === "mouse")
      view.current?.scrollBy(-event.movementX, -event.movementY);
  };
  return (
    <figure class={`diagram flow-${shape.flow}`} aria-label={label}>
      <div class="diagram-view" ref={view} onPointerMove={drag}>
        <div class="diagram-sheet" style={{ width: `${width * zoom}px`, height: `${height * zoom}px` }}>
          <div style={{ transform: `scale(${zoom})` }}>
            {groups.map(({ id, title, box }) => (
              <div key={id} class="diagram-group" style={place(box)}>
                <span>{title}</span>
              </div>
            ))}
            <svg width={width} height={height} aria-hidden="true">
              <marker
                id="arrow"
                viewBox="0 0 8 8"
                refX="7"
                refY="4"
                markerWidth="9"
                markerHeight="9"
                markerUnits="userSpaceOnUse"
                orient="auto"
              >
                <polygon points="0,0 8,4 0,8" />
              </marker>
              {edges.map((edge) => (
                <path
                  key={`${edge.from} ${edge.to}`}
                  d={edge.path}
                  stroke-width={edge.width ?? 1.5}
                  marker-end="url(#arrow)"
                />
              ))}
            </svg>
            {nodes.map(({ id, box }) => (
              <div key={id} class="diagram-node" style={place(box)}>
                {children(id)}
              </div>
            ))}
          </div>
        </div>
      </div>
      <div class="diagram-zoom">
        <IconButton icon="plus" label="Zoom in" onClick={() => setZoom(Math.min(zoom * 1.25, 2))} />
        <IconButton icon="minus" label="Zoom out" onClick={() => setZoom(Math.max(zoom / 1.25, 0.1))} />
        <IconButton icon="fit" label="Zoom to fit" onClick={() => setZoom(fitting())} />
      </div>
    </figure>
  );
}
