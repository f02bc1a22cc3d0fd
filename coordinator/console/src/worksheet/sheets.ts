import { useEffect, useMemo, useState } from "preact/hooks";
import { link } from "../shell/route";
import { createStore, savedStore } from "../store";

export interface Sheet {
  id: number;
  text: string;
}

const requested = createStore<string | null>(null);

/** Opens a new worksheet with this text, from any page. It is not run. */
export function openInWorksheet(sql: string) {
  requested.set(sql);
  location.hash = link("worksheet");
}

/** A user's worksheets, kept in the browser and shared by its tabs. */
export function useSheets(user: string) {
  const key = `staddle.sheets.${user}`;
  const store = useMemo(() => savedStore<Sheet[]>(localStorage, key, [{ id: 1, text: "" }]), [key]);
  const sheets = store.use();
  const [chosen, choose] = useState<number>();

  const nextId = () => Math.max(0, ...store.get().map(({ id }) => id)) + 1;
  const add = (text = "") => {
    const id = nextId();
    store.set([...store.get(), { id, text }]);
    choose(id);
  };
  const close = (id: number) => {
    const rest = store.get().filter((sheet) => sheet.id !== id);
    store.set(rest.length ? rest : [{ id: nextId(), text: "" }]);
  };
  const edit = (id: number, text: string) =>
    store.set(store.get().map((sheet) => (sheet.id === id ? { id, text } : sheet)));

  const request = requested.use();
  useEffect(() => {
    if (request === null) return;
    requested.set(null);
    add(request);
  }, [request]);

  useEffect(() => {
    const follow = (event: StorageEvent) => {
      if (event.key === key && event.newValue && event.newValue === localStorage.getItem(key))
        store.set(JSON.parse(event.newValue));
    };
    addEventListener("storage", follow);
    return () => removeEventListener("storage", follow);
  }, [store]);

  const current = (sheets.find(({ id }) => id === chosen) ?? sheets.at(-1))?.id ?? 0;
  return { sheets, current, choose, add, close, edit };
}

export type Sheets = ReturnType<typeof useSheets>;
