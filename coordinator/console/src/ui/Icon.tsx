const PATHS = {
  bulb: "M9 18h6M10 21h4M9 15c0-2-3-3-3-6a6 6 0 0 1 12 0c0 3-3 4-3 6z",
  check: "M5 12l5 5 9-10",
  chevron: "M9 6l6 6-6 6",
  clock: "M3 12a9 9 0 1 0 18 0 9 9 0 0 0-18 0M12 7v5l3 2",
  close: "M6 6l12 12M18 6L6 18",
  code: "M4 6l6 6-6 6M13 18h7",
  download: "M12 4v11M7 10l5 5 5-5M4 20h16",
  eye: "M2 12c5-9 15-9 20 0-5 9-15 9-20 0M10 12a2 2 0 1 0 4 0 2 2 0 0 0-4 0",
  fit: "M4 9V4h5M15 4h5v5M20 15v5h-5M9 20H4v-5",
  graph: "M9 3h6v5H9zM3 16h6v5H3zM15 16h6v5h-6zM12 8v4M6 16v-4h12v4",
  leave: "M10 4H5v16h5M10 12h11M17 8l4 4-4 4",
  minus: "M5 12h14",
  moon: "M20 14A8.5 8.5 0 1 1 10 4a7 7 0 0 0 10 10z",
  open: "M7 17L17 7M9 7h8v8",
  pause: "M8 5v14M16 5v14",
  play: "M7 5l12 7-12 7z",
  plus: "M5 12h14M12 5v14",
  refresh: "M20 4v5h-5M20 9a8.5 8.5 0 1 0 0 6",
  server: "M4 4h16v6H4zM4 14h16v6H4zM8 7h.01M8 17h.01",
  stop: "M6 6h12v12H6z",
  sun: "M8 12a4 4 0 1 0 8 0 4 4 0 0 0-8 0M12 2v2M12 20v2M2 12h2M20 12h2M5 5l1 1M18 18l1 1M5 19l1-1M18 6l1-1",
  table: "M4 5h16v14H4zM4 10h16M10 10v9",
  upload: "M12 15V4M7 9l5-5 5 5M4 20h16",
};

export type IconName = keyof typeof PATHS;

export const Icon = ({ name }: { name: IconName }) => (
  <svg class={`icon icon-${name}`} viewBox="0 0 24 24" aria-hidden="true">
    <path d={PATHS[name]} />
  </svg>
);

export const IconButton = ({ icon, label, onClick }: { icon: IconName; label: string; onClick: () => void }) => (
  <button type="button" class="icon-button" aria-label={label} title={label} onClick={onClick}>
    <Icon name={icon} />
  </button>
);

/** A staddle stone, which holds a granary off the ground. */
export const Logo = () => (
  <svg class="logo" viewBox="0 0 32 32" aria-hidden="true">
    <rect width="32" height="32" rx="8" fill="#0d7d70" />
    <path fill="#fff" d="M6 14c0-4 4.5-7 10-7s10 3 10 7zM13.5 16h5l2 9h-9z" />
  </svg>
);
