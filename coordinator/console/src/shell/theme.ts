import { createStore, savedStore } from "../store";

type Theme = "light" | "dark";

const system = matchMedia("(prefers-color-scheme: dark)");
const chosen = savedStore<Theme | null>(localStorage, "staddle.theme", null);
const current = () => chosen.get() ?? (system.matches ? "dark" : "light");

export const theme = createStore(current(), (name) => {
  document.documentElement.dataset.theme = name;
});
theme.set(current());
system.addEventListener("change", () => theme.set(current()));

export function switchTheme() {
  chosen.set(theme.get() === "dark" ? "light" : "dark");
  theme.set(current());
}
