import { useEffect, useMemo, useRef, useState } from "preact/hooks";
import { type Loaded, loadFile } from "../api";
import { bytes, plural } from "../format";
import { retyped } from "../names";
import { Field } from "../ui/inputs";
import { FailureBox } from "../ui/parts";
import { useAction } from "../ui/useAction";
import { openInWorksheet } from "./sheets";

interface Props {
  file: File;
  database: string;
  onLoaded: () => void;
  onClose: () => void;
}

export function LoadDialog({ file, database, onLoaded, onClose }: Props) {
  const dialog = useRef<HTMLDialogElement>(null);
  const stop = useMemo(() => new AbortController(), []);
  const [table, setTable] = useState("");
  const [options, setOptions] = useState("");
  const [loaded, setLoaded] = useState<Loaded>();
  const { act, isBusy, failure } = useAction();
  useEffect(() => {
    dialog.current?.showModal();
    return () => stop.abort();
  }, []);

  const submit = (event: Event) => {
    event.preventDefault();
    if (loaded) {
      onClose();
      openInWorksheet(`SELECT * FROM ${retyped(loaded.table)} LIMIT 1000;`);
      return;
    }
    act(async () => {
      const lines = options
        .split("\n")
        .map((line) => line.trim())
        .filter(Boolean);
      setLoaded(await loadFile(file, database, table.trim(), lines, stop.signal));
      onLoaded();
    });
  };
  return (
    <dialog ref={dialog} class="card" aria-label="Load a file" onClose={onClose}>
      <form class="form" onSubmit={submit}>
        <h2>Load {file.name}</h2>
        {loaded ? (
          <>
            <p role="status">
              Loaded {plural(loaded.rows, "row")} into <strong>{retyped(loaded.table)}</strong>.
            </p>
            {loaded.title && <p>Left out its title, which starts “{loaded.title}”.</p>}
            {loaded.created && <pre class="sql">{loaded.created}</pre>}
          </>
        ) : (
          <>
            <p class="muted">
              {bytes(file.size)}. A new table gets its columns from the file. An existing one has the rows added.
            </p>
            <Field label="Table" placeholder="Named after the file" value={table} onChange={setTable} />
            <label>
              Format options, one on each line
              <textarea
                rows={2}
                placeholder="DATE_FORMAT=DD/MM/YYYY"
                value={options}
                onInput={(event) => setOptions(event.currentTarget.value)}
              />
            </label>
            <FailureBox failure={failure} />
            {isBusy && (
              <div class="progress" role="progressbar" aria-label="Loading the file">
                <span />
              </div>
            )}
          </>
        )}
        <div class="row end">
          <button type="button" onClick={onClose}>
            {loaded ? "Close" : "Cancel"}
          </button>
          <button type="submit" class="primary" disabled={isBusy}>
            {loaded ? "Query it" : "Load"}
          </button>
        </div>
      </form>
    </dialog>
  );
}
