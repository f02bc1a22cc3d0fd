import { render } from "preact";
import { App } from "./shell/App";

render(<App />, document.body.appendChild(document.createElement("div")));
