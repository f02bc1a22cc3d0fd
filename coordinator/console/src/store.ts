import { useEffect, useState } from "preact/hooks";

/** A value that lives outside any component, and redraws those that use it. */
export function createStore<T>(value: T, onSet?: (value: T) => void) {
  const listeners = new Set<(value: T) => void>();
  return {
    get: () => value,
    set(next: T) {
      value = next;
      onSet?.(next);
      for (const listener of listeners) listener(next);
    },
    use(): T {
      const [, redraw] = useState(value);
      useEffect(() => {
        listeners.add(redraw);
        redraw(value);
        return () => void listeners.delete(redraw);
      }, []);
      return value;
    },
  };
}

/** A store that survives a reload. Full or damaged storage loses only that. */
export function savedStore<T>(storage: Storage, key: string, initial: T) {
  let value = initial;
  try {
    value = JSON.parse(storage.getItem(key) ?? "null") ?? initial;
  } catch {}
  return createStore(value, (next) => {
    try {
      storage.setItem(key, JSON.stringify(next));
    } catch {}
  });
}
