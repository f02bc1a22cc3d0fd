import {
  acceptCompletion,
  autocompletion,
  closeBrackets,
  closeBracketsKeymap,
  moveCompletionSelection,
} from "@codemirror/autocomplete";
import { defaultKeymap, history, historyKeymap } from "@codemirror/commands";
import { bracketMatching, syntaxHighlighting } from "@codemirror/language";
import { setDiagnostics } from "@codemirror/lint";
import { highlightSelectionMatches, searchKeymap } from "@codemirror/search";
import { Compartment } from "@codemirror/state";
import { drawSelection, EditorView, highlightActiveLine, keymap, lineNumbers, placeholder } from "@codemirror/view";
import { classHighlighter } from "@lezer/highlight";
import { useEffect, useLayoutEffect, useRef } from "preact/hooks";
import type { Failure } from "../api";
import type { Catalog } from "./catalog";
import { sqlLanguage } from "./completion";
import { statementAt, wordAt } from "./statements";

export type Scope = "current" | "all";

/** Text to run, and where it starts in the editor. */
export interface Piece {
  sql: string;
  from: number;
}

export function pieceToRun({ state }: EditorView, scope: Scope): Piece | undefined {
  const text = state.doc.toString();
  const { main } = state.selection;
  const span = scope === "all" ? { from: 0, to: text.length } : main.empty ? statementAt(text, main.head) : main;
  const sql = span ? text.slice(span.from, span.to) : "";
  return span && sql.trim() ? { sql, from: span.from } : undefined;
}

/** Underlines a failure, unless the text has changed since it was sent. Returns it with its place in the editor. */
export function underline(view: EditorView, piece: Piece, failure: Failure): Failure {
  const isUnchanged = view.state.sliceDoc(piece.from, piece.from + piece.sql.length) === piece.sql;
  if (!failure.line || !isUnchanged) return failure;
  const word = wordAt(piece.sql, failure.line, failure.column ?? 1);
  const [from, to] = [piece.from + word.from, piece.from + word.to];
  const message = [failure.message, failure.hint].filter(Boolean).join("\n");
  view.dispatch(setDiagnostics(view.state, [{ from, to, message, severity: "error" }]), {
    effects: EditorView.scrollIntoView(from),
  });
  const line = view.state.doc.lineAt(from);
  return { ...failure, line: line.number, column: from - line.from + 1 };
}

export const clearUnderline = (view: EditorView) => view.dispatch(setDiagnostics(view.state, []));

interface Props {
  text: string;
  catalog: Catalog;
  functions: string[];
  hidden: boolean;
  onReady: (view: EditorView) => void;
  onChange: (text: string) => void;
  onRun: (scope: Scope) => void;
}

const complete = (view: EditorView) =>
  acceptCompletion(view) || (moveCompletionSelection(true)(view) && acceptCompletion(view));

const language = new Compartment();

export function Editor(props: Props) {
  const parent = useRef<HTMLDivElement>(null);
  const view = useRef<EditorView | undefined>(undefined);
  const latest = useRef(props);
  latest.current = props;

  useLayoutEffect(() => {
    const runKey = (key: string, scope: Scope) => ({
      key,
      run() {
        latest.current.onRun(scope);
        return true;
      },
    });
    const editor = new EditorView({
      parent: parent.current ?? undefined,
      doc: props.text,
      extensions: [
        keymap.of([runKey("Mod-Enter", "current"), runKey("Shift-Mod-Enter", "all"), { key: "Tab", run: complete }]),
        keymap.of([...closeBracketsKeymap, ...defaultKeymap, ...historyKeymap, ...searchKeymap]),
        language.of([]),
        lineNumbers(),
        EditorView.lineWrapping,
        history(),
        drawSelection(),
        highlightActiveLine(),
        highlightSelectionMatches(),
        bracketMatching(),
        closeBrackets(),
        // With nothing selected, Enter after an alias starts a line instead of replacing the alias.
        autocompletion({ icons: false, selectOnOpen: false }),
        syntaxHighlighting(classHighlighter),
        placeholder("Write SQL here, or drop a file to load it"),
        EditorView.contentAttributes.of({ "aria-label": "SQL editor" }),
        // A dropped file is loaded into a table, not pasted.
        EditorView.domEventHandlers({ drop: (event) => Boolean(event.dataTransfer?.files.length) }),
        EditorView.updateListener.of((update) => {
          if (!update.docChanged) return;
          latest.current.onChange(update.state.doc.toString());
          queueMicrotask(() => clearUnderline(update.view));
        }),
      ],
    });
    view.current = editor;
    props.onReady(editor);
    return () => editor.destroy();
  }, []);

  useEffect(
    () => view.current?.dispatch({ effects: language.reconfigure(sqlLanguage(props.catalog, props.functions)) }),
    [props.catalog, props.functions],
  );

  useEffect(() => {
    if (!props.hidden) view.current?.focus();
  }, [props.hidden]);

  // Another browser tab has edited the same worksheet.
  useLayoutEffect(() => {
    const doc = view.current?.state.doc;
    if (doc && doc.toString() !== props.text)
      view.current?.dispatch({ changes: { from: 0, to: doc.length, insert: props.text } });
  }, [props.text]);

  return <div class="editor" ref={parent} hidden={props.hidden} />;
}
