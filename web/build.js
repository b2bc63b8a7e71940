/**
 * Bundles the TypeScript.
 *
 *   node build.js             writes the files that `slotwise serve` serves, which are committed
 *   node build.js --check     fails unless those are what the sources give
 *   node build.js --package   writes dist/ for `npm pack`, with the engine, which needs Go and Python
 *   node build.js --tests     writes the tests into build/tests/
 */

import { execFileSync } from "node:child_process";
import { mkdirSync, readdirSync, readFileSync, rmSync, writeFileSync } from "node:fs";
import { basename, join } from "node:path";
import { build } from "esbuild";

const SERVED = "../src/slotwise/deploy/page/built";
const FOR_BROWSERS = { slotwise: "src/browser.ts", worker: "src/engine/browser-worker.ts" };
const FOR_NODE = { node: "src/node.ts", "node-worker": "src/engine/node-worker.ts" };

// The page loads the client as any other page would, and holds no copy of it.
const clientApart = {
  name: "client apart",
  setup: ({ onResolve }) => onResolve({ filter: /\/browser\.js$/ }, () => ({ path: "./slotwise.js", external: true })),
};

/** Returns the text of each file by its name, with the licences of the libraries that they hold. */
async function bundle(...builds) {
  const shared = { bundle: true, format: "esm", outdir: ".", write: false, metafile: true, legalComments: "none" };
  const results = await Promise.all(builds.map((options) => build({ ...shared, ...options })));
  const inputs = results.flatMap(({ metafile }) => Object.keys(metafile.inputs));
  const libraries = new Set(inputs.flatMap((path) => path.match(/^node_modules\/(?:@[^/]+\/)?[^/]+/) ?? []).sort());
  const licences = [...libraries].map((folder) => {
    const file = readdirSync(folder).find((name) => /^licen[cs]e/i.test(name));
    return `${folder.replace("node_modules/", "")}\n\n${readFileSync(join(folder, file), "utf8").replaceAll("\r", "")}`;
  });
  const files = results.flatMap(({ outputFiles }) => outputFiles.map(({ path, text }) => [basename(path), text]));
  return new Map([...files, ["licenses.txt", licences.join("\n\n")]]);
}

function write(folder, files) {
  rmSync(folder, { recursive: true, force: true });
  mkdirSync(folder, { recursive: true });
  for (const [name, text] of files) writeFileSync(join(folder, name), text);
}

const browsers = { entryPoints: FOR_BROWSERS, minify: true, target: "es2023" };
const page = { ...browsers, entryPoints: { page: "src/page/main.ts" }, plugins: [clientApart] };
const [task] = process.argv.slice(2);

if (task === "--package") {
  write("dist", await bundle(browsers, { entryPoints: FOR_NODE, platform: "node" }));
  const run = (program, ...words) => execFileSync(program, words, { stdio: ["ignore", 2, 2] });
  run("npx", "tsc", "--declaration", "--emitDeclarationOnly", "--project", "tsconfig.package.json");
  run("python3", "../dev.py", "wasm", "dist");
} else if (task === "--tests") {
  const entryPoints = readdirSync("tests").flatMap((name) => (name.endsWith(".test.ts") ? [`tests/${name}`] : []));
  const banner = { js: 'import { createRequire } from "node:module"; const require = createRequire(import.meta.url);' };
  write("build/tests", await bundle({ entryPoints, platform: "node", banner }));
} else if (task === "--check") {
  const files = await bundle(browsers, page);
  const names = new Set([...files.keys(), ...readdirSync(SERVED)]);
  const stale = [...names].filter((name) => readFileSync(join(SERVED, name), "utf8") !== files.get(name));
  if (stale.length) throw new Error(`${stale.join(", ")} in ${SERVED} is out of date. Run \`npm run build\` in web/.`);
} else {
  write(SERVED, await bundle(browsers, page));
}
