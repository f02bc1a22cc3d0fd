// Writes the three files that the binary embeds. The same sources and lock file give the same bytes.

import { appendFileSync, copyFileSync, readdirSync, readFileSync, rmSync } from "node:fs";
import { build } from "esbuild";

rmSync("dist", { recursive: true, force: true });
const { metafile } = await build({
  entryPoints: [
    { in: "src/main.tsx", out: "console" },
    { in: "src/styles/index.css", out: "console" },
  ],
  outdir: "dist",
  bundle: true,
  minify: true,
  metafile: true,
  target: ["chrome123", "firefox120", "safari17.5"],
  legalComments: "eof",
});
copyFileSync("src/index.html", "dist/index.html");

// Most packages have no licence comment in their code, yet their licences ask to go with every copy.
const packages = Object.keys(metafile.inputs).flatMap(
  (path) => path.match(/^.*node_modules\/(@[^/]+\/)?[^/]+/)?.[0] ?? [],
);
for (const folder of [...new Set(packages)].sort()) {
  const file = readdirSync(folder).find((name) => /^licen[sc]e/i.test(name));
  if (!file) throw new Error(`${folder} has no licence file`);
  const licence = readFileSync(`${folder}/${file}`, "utf8").replaceAll("\r", "").replaceAll("*/", "* /").trim();
  appendFileSync("dist/console.js", `/*! ${folder.split("node_modules/").at(-1)}\n\n${licence}\n*/\n`);
}
