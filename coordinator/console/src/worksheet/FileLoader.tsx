import { useEffect, useRef, useState } from "preact/hooks";
import { link } from "../shell/route";
import { Icon } from "../ui/Icon";
import { Empty } from "../ui/parts";
import { LoadDialog } from "./LoadDialog";

/** Takes files from its button or dropped anywhere in the window, and offers to load each in turn. */
export function FileLoader({ database, onLoaded }: { database: string; onLoaded: () => void }) {
  const input = useRef<HTMLInputElement>(null);
  const [waiting, setWaiting] = useState<File[]>([]);
  const [closed, setClosed] = useState(0);
  const [isOver, setOver] = useState(false);
  const add = (list?: FileList | null) => {
    const files = [...(list ?? [])];
    setWaiting((others) => [...others, ...files]);
  };

  useEffect(() => {
    const onDrag = (event: DragEvent) => {
      if (!event.dataTransfer?.types.includes("Files")) return;
      event.preventDefault();
      setOver(event.type === "dragover" || event.relatedTarget !== null);
      if (event.type !== "drop") return;
      location.hash = link("worksheet");
      add(event.dataTransfer.files);
    };
    const stop = new AbortController();
    for (const type of ["dragover", "dragleave", "drop"] as const)
      addEventListener(type, onDrag, { signal: stop.signal });
    return () => stop.abort();
  }, []);

  const close = () => {
    setWaiting(waiting.slice(1));
    setClosed(closed + 1);
  };
  return (
    <>
      <button type="button" onClick={() => input.current?.click()}>
        <Icon name="upload" /> Load a file
      </button>
      <input
        ref={input}
        type="file"
        multiple
        hidden
        aria-label="File to load"
        onChange={({ currentTarget }) => {
          add(currentTarget.files);
          currentTarget.value = "";
        }}
      />
      {isOver && (
        <div class="drop">
          <Empty icon="upload" title="Drop to load into a table">
            CSV, TSV, JSON or Parquet
          </Empty>
        </div>
      )}
      {waiting[0] && (
        <LoadDialog key={closed} file={waiting[0]} database={database} onLoaded={onLoaded} onClose={close} />
      )}
    </>
  );
}
