// The small pieces that pages are built from.

import type { ComponentChildren } from "preact";
import type { Failure, Row } from "../api";
import type { Rows } from "../useRows";
import { Icon, type IconName } from "./Icon";

interface Parent {
  children?: ComponentChildren;
}

interface Titled extends Parent {
  title: string;
  actions?: ComponentChildren;
}

export const Page = ({ title, lead, actions, children }: Titled & { lead?: ComponentChildren }) => (
  <div class="page">
    <div class="page-head">
      <div>
        <h1>{title}</h1>
        {lead && <p class="muted">{lead}</p>}
      </div>
      <div class="row">{actions}</div>
    </div>
    {children}
  </div>
);

export const Card = ({ title, actions, children }: Titled) => (
  <section class="card" aria-label={title}>
    <div class="card-head">
      <h2>{title}</h2>
      {actions}
    </div>
    {children}
  </section>
);

/** Labelled figures, as tiles in a row or as a list. Those without a value are left out. */
export const Facts = ({
  facts,
  look = "tiles",
}: {
  facts: Record<string, ComponentChildren>;
  look?: "tiles" | "list";
}) => (
  <dl class={`facts-${look}`}>
    {Object.entries(facts).map(
      ([label, value]) =>
        value != null && (
          <div key={label}>
            <dt>{label}</dt>
            <dd>{value}</dd>
          </div>
        ),
    )}
  </dl>
);

const TONES: Record<string, string> = { succeeded: "good", started: "good", failed: "bad", resuming: "warn" };

export function Status({ status }: { status?: string | null }) {
  const word = status?.toLowerCase() ?? "";
  return <span class={`badge status ${TONES[word] ?? ""}`}>{word}</span>;
}

export const Bar = ({ share }: { share: number }) => (
  <span class="bar">
    <span style={{ width: `${Math.min(share, 1) * 100}%` }} />
  </span>
);

export const Empty = ({ icon, title, children }: Parent & { icon: IconName; title: string }) => (
  <div class="empty">
    <Icon name={icon} />
    <strong>{title}</strong>
    {children && <p>{children}</p>}
  </div>
);

export function FailureBox({ failure }: { failure?: Failure }) {
  if (!failure) return null;
  const { message, code, line, column, detail, hint, context } = failure;
  const where = [code && `SQLSTATE ${code}`, line && `line ${line}, column ${column ?? 1}`, context].filter(Boolean);
  return (
    <div class="failure" role="alert">
      <strong>{message}</strong>
      {detail && <p>{detail}</p>}
      {hint && <p>{hint}</p>}
      {where.length > 0 && <small>{where.join(" · ")}</small>}
    </div>
  );
}

export const Spinner = () => <div class="spinner" role="progressbar" aria-label="Loading" />;

/** Draws a query's rows once there are some, and its failure if it has one. */
export function Await({ query, children }: { query: Rows; children: (rows: Row[]) => ComponentChildren }) {
  if (query.failure) return <FailureBox failure={query.failure} />;
  return <>{query.rows ? children(query.rows) : <Spinner />}</>;
}

export function Tabs<T extends string>(props: {
  label: string;
  tabs: readonly T[];
  value: T;
  onChange: (tab: T) => void;
}) {
  return (
    <div class="tabs" role="tablist" aria-label={props.label}>
      {props.tabs.map((tab) => (
        <button
          key={tab}
          type="button"
          role="tab"
          aria-selected={tab === props.value}
          onClick={() => props.onChange(tab)}
        >
          {tab}
        </button>
      ))}
    </div>
  );
}
