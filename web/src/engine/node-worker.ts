/** The worker thread that holds the engine in Node. */

import { readFileSync } from "node:fs";
import { parentPort } from "node:worker_threads";
import { startEngine } from "./wasm.js";

const answer = await startEngine(readFileSync(new URL("engine.wasm", import.meta.url)));

parentPort!.on("message", (message) => {
  const reply = answer(message);
  parentPort!.postMessage(reply, [reply.buffer]);
});
