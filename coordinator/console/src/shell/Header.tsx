import { login as current, type Login, logOut } from "../api";
import { Icon, IconButton, Logo } from "../ui/Icon";
import { Select } from "../ui/Select";
import { useRows } from "../useRows";
import { link } from "./route";
import { switchTheme, theme } from "./theme";

export const SECTIONS = [
  { id: "worksheet", label: "Worksheet", icon: "code" },
  { id: "tables", label: "Tables", icon: "table" },
  { id: "history", label: "History", icon: "clock" },
  { id: "warehouses", label: "Warehouses", icon: "server" },
] as const;

const DATABASES =
  "SELECT datname FROM pg_database WHERE datallowconn AND has_database_privilege(datname, 'CONNECT') ORDER BY 1";

export function Header({ login, section }: { login: Login; section: string }) {
  const databases = useRows({ sql: DATABASES });
  const isDark = theme.use() === "dark";
  return (
    <header class="header">
      <a class="brand" href={link("worksheet")}>
        <Logo /> Staddle
      </a>
      <nav aria-label="Pages">
        {SECTIONS.map(({ id, label, icon }) => (
          <a key={id} href={link(id)} aria-current={id === section ? "page" : undefined}>
            <Icon name={icon} /> {label}
          </a>
        ))}
      </nav>
      <Select
        label="Database"
        value={login.database}
        options={databases.rows?.map((row) => row.datname ?? "")}
        onFocus={databases.reload}
        onChange={(database) => current.set({ ...login, database })}
      />
      <IconButton
        icon={isDark ? "sun" : "moon"}
        label={isDark ? "Use light theme" : "Use dark theme"}
        onClick={switchTheme}
      />
      <span class="user" title={login.user}>
        <span class="avatar" aria-hidden="true">
          {[...login.user][0]}
        </span>
        <span class="user-name">{login.user}</span>
      </span>
      <IconButton icon="leave" label="Log out" onClick={logOut} />
    </header>
  );
}
