import { isNumeric, type Value } from "../values";

/** A spreadsheet runs a cell that starts so, even one in quotes. Some trim it first, or take full-width signs. */
const FORMULA = /^(\s*[=+\-@＝＋－＠]|[\t\r\n])/;
const NUMBER = /^-?\d+(\.\d+)?(e[+-]?\d+)?$/i;

function field(value: Value, type?: string): string {
  if (value === null) return "";
  if (isNumeric(type) && NUMBER.test(value)) return value;
  if (type === "boolean") return String(value === "t");
  const text = FORMULA.test(value) ? `'${value}` : value;
  return text === "" || /[",;\t\r\n]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

/** The byte order mark is what makes Excel read UTF-8. */
export function toCsv({ columns, types, rows }: { columns: string[]; types: string[]; rows: Value[][] }): string {
  const lines = [
    columns.map((name) => field(name)),
    ...rows.map((row) => row.map((value, index) => field(value, types[index]))),
  ];
  return `\uFEFF${lines.map((fields) => `${fields.join(",")}\r\n`).join("")}`;
}
