const STEPS: Record<string, number> = { ArrowUp: -5, ArrowDown: 5 };

/** Sets how much of its parent's height, in percent, goes to what is above it. */
export function Splitter({ value, onChange }: { value: number; onChange: (percent: number) => void }) {
  const set = (percent: number) => onChange(Math.max(10, Math.min(percent, 85)));
  return (
    <hr
      class="splitter"
      tabIndex={0}
      aria-label="Editor height"
      aria-valuenow={Math.round(value)}
      onKeyDown={(event) => set(value + (STEPS[event.key] ?? 0))}
      onPointerDown={(event) => {
        event.preventDefault();
        event.currentTarget.setPointerCapture(event.pointerId);
      }}
      onPointerMove={({ currentTarget, pointerId, clientY }) => {
        const area = currentTarget.parentElement?.getBoundingClientRect();
        if (area && currentTarget.hasPointerCapture(pointerId)) set(((clientY - area.top) / area.height) * 100);
      }}
    />
  );
}
