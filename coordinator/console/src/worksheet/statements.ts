// Positions in a script. Offsets count UTF-16 units, as the editor does.

export interface Span {
  from: number;
  to: number;
}

// Strings and quoted names that are never closed run to the end, so nothing inside one is run by itself.
const TOKEN =
  /\s+|--[^\n\r]*|\/\*|[eE]'(?:[^'\\]|\\[\s\S]|'')*'?|'[^']*'?|"[^"]*"?|(\$(?:[\p{L}_][\p{L}\d_]*)?\$)[\s\S]*?(?:\1|$)|[\p{L}_][\p{L}\d_$]*|[\s\S]/uy;

function commentEnd(text: string, from: number): number {
  const marks = /\/\*|\*\//g;
  marks.lastIndex = from;
  let depth = 0;
  for (let mark = marks.exec(text); mark; mark = marks.exec(text)) {
    depth += mark[0] === "/*" ? 1 : -1;
    if (depth === 0) return marks.lastIndex;
  }
  return text.length;
}

/** Each statement, from its first word to its semicolon. */
export function splitStatements(text: string): Span[] {
  const spans: Span[] = [];
  let open: Span | undefined;
  for (let from = 0, to = 0; from < text.length; from = to) {
    TOKEN.lastIndex = from;
    const token = TOKEN.exec(text)?.[0] ?? " ";
    to = token === "/*" ? commentEnd(text, from) : from + token.length;
    if (/^(\s|--|\/\*)/.test(token) || (token === ";" && !open)) continue;
    if (!open) {
      open = { from, to };
      spans.push(open);
    }
    open.to = to;
    if (token === ";") open = undefined;
  }
  return spans;
}

/** The statement that holds the cursor, else the next if it starts on the same line, else the one before. */
export function statementAt(text: string, cursor: number): Span | undefined {
  const spans = splitStatements(text);
  const holding = spans.find(({ from, to }) => from <= cursor && cursor <= to);
  const beside = spans.find(({ from }) => from > cursor && !text.slice(cursor, from).includes("\n"));
  return holding ?? beside ?? spans.findLast(({ from }) => from <= cursor) ?? spans[0];
}

/** The word at a line and column of `sql`. The server counts both from 1, in characters. */
export function wordAt(sql: string, line: number, column: number): Span {
  const lines = sql.split("\n");
  const before = lines.slice(0, line - 1).reduce((sum, text) => sum + text.length + 1, 0);
  const from = before + [...(lines[line - 1] ?? "")].slice(0, column - 1).join("").length;
  const word = /^(?:(?:[\p{L}\d_$.]|"[^"]*")+|'[^']*'|\S)/u.exec(sql.slice(from))?.[0];
  if (word) return { from, to: from + word.length };
  // An error at the end of the input has no word of its own.
  const to = sql.slice(0, from).trimEnd().length;
  return { from: Math.max(0, to - 1), to };
}
