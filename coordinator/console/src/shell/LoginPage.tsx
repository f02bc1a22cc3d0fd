import { useState } from "preact/hooks";
import { logIn } from "../api";
import { Logo } from "../ui/Icon";
import { Field } from "../ui/inputs";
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
        <Field label="User" required autocomplete="username" autocapitalize="none" value={user} onChange={setUser} />
        <Field
          label="Password"
          type="password"
          autocomplete="current-password"
          value={password}
          onChange={setPassword}
        />
        <Field label="Database" placeholder="staddle" autocapitalize="none" value={database} onChange={setDatabase} />
        <FailureBox failure={failure} />
        <button type="submit" class="primary" disabled={isBusy}>
          Log in
        </button>
      </form>
    </main>
  );
}
