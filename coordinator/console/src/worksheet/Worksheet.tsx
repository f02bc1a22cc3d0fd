import { closeCompletion } from "@codemirror/autocomplete";
import type { EditorView } from "@codemirror/view";
import { useEffect, useMemo, useState } from "preact/hooks";
import { chooseWarehouse, type Login, lookUp } from "../api";
import { Icon } from "../ui/Icon";
import { Select } from "../ui/Select";
import { useRows } from "../useRows";
import { useCatalog } from "./catalog";
import { Editor, pieceToRun, type Scope } from "./Editor";
import { FileLoader } from "./FileLoader";
import { Results, RUN_KEY } from "./Results";
import { SchemaBrowser } from "./SchemaBrowser";
import { SheetTabs } from "./SheetTabs";
import { Splitter } from "./Splitter";
import { useSheets } from "./sheets";
import { TransactionBadge } from "./TransactionBadge";
import { useRuns } from "./useRuns";

// A false match costs only one more query.
const CHANGES_CATALOG = /\b(create|alter|drop|undrop|restore|into|commit|end|grant|revoke)\b/i;
const CHANGES_WAREHOUSE = /\b(use|set|reset)\s+(session\s+)?warehouse\b/i;

export function Worksheet({ login, hidden }: { login: Login; hidden: boolean }) {
  const sheets = useSheets(login.user);
  const views = useMemo(() => new Map<number, EditorView>(), []);
  const { catalog, functions, query: catalogQuery } = useCatalog(login.database);
  const warehouses = useRows({ sql: "SELECT name FROM system.warehouses ORDER BY name <> 'default', name" });
  const warehouseNames = warehouses.rows?.map((row) => row.name ?? "");
  const { runs, isRunning, start, cancel, forget } = useRuns(login.database);
  const hasRun = Object.keys(runs).length > 0;
  const [editorPercent, setEditorPercent] = useState(38);

  // Not every user may use "default", and a warehouse can be dropped.
  useEffect(() => {
    if (warehouseNames?.[0] && !warehouseNames.includes(login.warehouse)) chooseWarehouse(warehouseNames[0]);
  }, [warehouses.rows]);

  const run = async (scope: Scope) => {
    const view = views.get(sheets.current);
    const piece = view && pieceToRun(view, scope);
    if (!piece) return;
    closeCompletion(view);
    const hasSucceeded = await start(sheets.current, view, piece);
    if (CHANGES_CATALOG.test(piece.sql)) {
      catalogQuery.reload();
      warehouses.reload();
    }
    // The menu's choice goes with every statement, and would undo this one's.
    if (hasSucceeded && CHANGES_WAREHOUSE.test(piece.sql)) {
      const [row] = await lookUp({
        sql: "SHOW warehouse",
        keep_session: true,
        settings: { warehouse: undefined },
      }).catch(() => []);
      if (row?.warehouse) chooseWarehouse(row.warehouse);
    }
  };
  const insert = (text: string) => {
    const view = views.get(sheets.current);
    view?.dispatch(view.state.replaceSelection(text));
    view?.focus();
  };
  const close = (id: number) => {
    forget(id);
    views.delete(id);
    sheets.close(id);
  };

  return (
    <div class="worksheet" hidden={hidden}>
      <SchemaBrowser catalog={catalog} query={catalogQuery} onInsert={insert} />
      <div class="desk">
        <SheetTabs sheets={sheets} onClose={close} />
        <div class="toolbar">
          <button
            type="button"
            class="primary"
            title={`${RUN_KEY}+Enter`}
            disabled={isRunning}
            onClick={() => run("current")}
          >
            <Icon name="play" /> Run
          </button>
          <button type="button" title={`${RUN_KEY}+Shift+Enter`} disabled={isRunning} onClick={() => run("all")}>
            Run all
          </button>
          {isRunning && (
            <button type="button" class="danger" onClick={cancel}>
              <Icon name="stop" /> Cancel
            </button>
          )}
          {hasRun && !isRunning && <TransactionBadge key={login.database} />}
          <span class="spacer" />
          <Select
            label="Warehouse"
            value={login.warehouse}
            options={warehouseNames}
            onFocus={warehouses.reload}
            onChange={chooseWarehouse}
          />
          <FileLoader database={login.database} onLoaded={catalogQuery.reload} />
        </div>
        <div class="panes">
          <div style={{ height: `${editorPercent}%` }}>
            {sheets.sheets.map(({ id, text }) => (
              <Editor
                key={id}
                text={text}
                catalog={catalog}
                functions={functions}
                hidden={hidden || id !== sheets.current}
                onReady={(view) => views.set(id, view)}
                onChange={(next) => sheets.edit(id, next)}
                onRun={run}
              />
            ))}
          </div>
          <Splitter value={editorPercent} onChange={setEditorPercent} />
          <section class="results" aria-label="Output">
            <Results run={runs[sheets.current]} />
          </section>
        </div>
      </div>
    </div>
  );
}
