import { useState } from "preact/hooks";
import { logIn } from "../api";
import { Logo } from "../ui/Icon";
import { FailureBox } from "../ui/parts";
import { useAction } from "../ui/useAction";

export function LoginPage() {
  const [user, setUser] = useState("");
  const [password, setPassword] = useState("");
  const [database, setDatabase] = useState("");
  const { act, isBusy, failure } = useAction();
  const submit = (event: Event) => {
    event.preventDefault();
    act(() => logIn(user.trim(), password, database.trim()));
  };
  return (
    <main class="login">
      <form class="card form" onSubmit={submit}>
        <Logo />
        <h1>Log in to Staddle</h1>
        <p class="muted">Use the same name and password as in any SQL client.</p>
        <label>
          User
          <input
            required
            autocomplete="username"
            autocapitalize="none"
            value={user}
            onInput={(event) => setUser(event.currentTarget.value)}
          />
        </label>
        <label>
          Password
          <input
            type="password"
            autocomplete="current-password"
            value={password}
            onInput={(event) => setPassword(event.currentTarget.value)}
          />
        </label>
        <label>
          Database
          <input
            placeholder="staddle"
            autocapitalize="none"
            value={database}
            onInput={(event) => setDatabase(event.currentTarget.value)}
          />
        </label>
        <FailureBox failure={failure} />
        <button type="submit" class="primary" disabled={isBusy}>
          Log in
        </button>
      </form>
    </main>
  );
}
