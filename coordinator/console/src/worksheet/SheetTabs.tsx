import { IconButton } from "../ui/Icon";
import type { Sheet, Sheets } from "./sheets";

/** A comment on the first line names the worksheet. */
const titleOf = ({ id, text }: Sheet) => /^\s*--[ \t]*(\S.{0,60})/.exec(text)?.[1] ?? `Worksheet ${id}`;

export function SheetTabs({ sheets, onClose }: { sheets: Sheets; onClose: (id: number) => void }) {
  const close = (sheet: Sheet) => {
    if (!sheet.text.trim() || confirm(`Close "${titleOf(sheet)}" and discard its text?`)) onClose(sheet.id);
  };
  return (
    <div class="sheet-tabs">
      <div role="tablist" aria-label="Worksheets">
        {sheets.sheets.map((sheet) => (
          <div key={sheet.id} class={sheet.id === sheets.current ? "current" : undefined}>
            <button
              type="button"
              role="tab"
              aria-selected={sheet.id === sheets.current}
              onClick={() => sheets.choose(sheet.id)}
            >
              {titleOf(sheet)}
            </button>
            <IconButton icon="close" label={`Close ${titleOf(sheet)}`} onClick={() => close(sheet)} />
          </div>
        ))}
      </div>
      <IconButton icon="plus" label="New worksheet" onClick={() => sheets.add()} />
    </div>
  );
}
