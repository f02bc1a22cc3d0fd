import type { ComponentProps } from "preact";

interface Props {
  label: string;
  value: string;
  onChange: (value: string) => void;
}

type Hints = Pick<ComponentProps<"input">, "required" | "placeholder" | "autocomplete" | "autocapitalize">;
type Kind = { type?: undefined } | { type: "password" };

export const Field = ({ label, onChange, ...rest }: Props & Hints & Kind) => (
  <label>
    {label}
    <input {...rest} onInput={(event) => onChange(event.currentTarget.value)} />
  </label>
);

export const Search = ({ label, value, onChange }: Props) => (
  <input
    type="search"
    aria-label={label}
    placeholder={label}
    value={value}
    onInput={(event) => onChange(event.currentTarget.value)}
  />
);
