import { useEffect } from "preact/hooks";
import { type Login, login } from "../api";
import { HistoryPage } from "../history/HistoryPage";
import { QueryPage } from "../profile/QueryPage";
import { TablePage } from "../tables/TablePage";
import { TablesPage } from "../tables/TablesPage";
import { WarehousesPage } from "../warehouses/WarehousesPage";
import { Worksheet } from "../worksheet/Worksheet";
import { Header, SECTIONS } from "./Header";
import { LoginPage } from "./LoginPage";
import { route } from "./route";

export function App() {
  const current = login.use();
  return current ? <Console key={current.token} login={current} /> : <LoginPage />;
}

function pageAt([section, ...rest]: string[], database: string) {
  const [first, schema, name, tab] = rest;
  switch (section) {
    case "history":
      return first ? <QueryPage key={first} id={first} /> : <HistoryPage />;
    case "warehouses":
      return <WarehousesPage />;
    case "tables":
      if (!first || !schema || !name) return <TablesPage database={database} />;
      return (
        <TablePage key={JSON.stringify([first, schema, name])} table={{ database: first, schema, name }} tab={tab} />
      );
    default:
      return null;
  }
}

function Console({ login }: { login: Login }) {
  const path = route.use();
  const page = pageAt(path, login.database);
  const section = SECTIONS.find(({ id }) => id === path[0]) ?? SECTIONS[0];
  useEffect(() => {
    document.title = `${section.label} · Staddle`;
  }, [section]);
  return (
    <div class="app">
      <Header login={login} section={section.id} />
      <main>
        {/* Only hidden, so that a statement runs on and its results stay while another page is open. */}
        <Worksheet login={login} hidden={page !== null} />
        {page}
      </main>
    </div>
  );
}
