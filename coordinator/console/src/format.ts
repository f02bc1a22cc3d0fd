// Figures for people to read. Any of them may be missing.

import { parseTime } from "./values";

export type Figure = number | string | null | undefined;

export const MISSING = "–";

const figure = (write: (value: number) => string) => (value: Figure) =>
  value == null || value === "" || Number.isNaN(Number(value)) ? MISSING : write(Number(value));

const whole = new Intl.NumberFormat("en", { maximumFractionDigits: 0 });
const short = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 });
const rounded = (value: number) =>
  String(value >= 100 ? Math.round(value) : Number(value.toPrecision(value >= 1 ? 3 : 1)));

export const count = figure(whole.format);

export const compact = figure(short.format);

export const percent = figure((share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`));

export const plural = (value: Figure, noun: string) => `${count(value)} ${noun}${Number(value) === 1 ? "" : "s"}`;

export const bytes = figure((value) => {
  const units = ["B", "kB", "MB", "GB", "TB", "PB"];
  const power = Math.min(Math.floor(Math.log10(Math.max(value, 1)) / 3), units.length - 1);
  return `${rounded(value / 1000 ** power)} ${units[power]}`;
});

export const duration = figure((ms) => {
  if (ms < 999.5) return `${rounded(ms)} ms`;
  if (ms < 60_000) return `${rounded(ms / 1000)} s`;
  const minutes = Math.floor(ms / 60_000);
  const rest = (amount: number, unit: string) => (amount % 60 ? ` ${amount % 60} ${unit}` : "");
  if (minutes < 60) return `${minutes} min${rest(Math.floor(ms / 1000), "s")}`;
  return `${count(Math.floor(minutes / 60))} h${rest(minutes, "min")}`;
});

const clock = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium" });

/** In the browser's time zone. */
export function moment(text: string | null | undefined): string {
  const time = parseTime(text ?? "");
  return Number.isNaN(time) ? (text ?? MISSING) : clock.format(time);
}

export const partOf = (part: Figure, all: Figure) => (Number(all) ? `${count(part)} of ${count(all)}` : MISSING);
