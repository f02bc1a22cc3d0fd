import { useId } from "preact/hooks";

interface Props {
  label: string;
  value: string;
  /** Each is a value, or a value and its caption. */
  options?: (string | [string, string])[];
  onChange: (value: string) => void;
  onFocus?: () => void;
}

export function Select({ label, value, options = [], onChange, onFocus }: Props) {
  const id = useId();
  const pairs = options.map((option) => (typeof option === "string" ? [option, option] : option));
  // The choice in force is shown even while the list loads, or after it has left the list.
  if (!pairs.some(([key]) => key === value)) pairs.push([value, value]);
  return (
    <span class="select">
      <label for={id}>{label}</label>
      <select id={id} value={value} onFocus={onFocus} onChange={(event) => onChange(event.currentTarget.value)}>
        {pairs.map(([key, caption]) => (
          <option key={key} value={key}>
            {caption}
          </option>
        ))}
      </select>
    </span>
  );
}
