/** The Web Worker that holds the engine. A string that it posts is the reason for which it has failed. */

import { startEngine } from "./wasm.js";

async function loadEngine() {
  const answer = await fetch(new URL("engine.wasm", import.meta.url));
  if (!answer.ok) throw new Error(`${answer.url} cannot be fetched (status ${answer.status})`);
  return startEngine(new Uint8Array(await answer.arrayBuffer()));
}

const engine = loadEngine();

addEventListener("message", async ({ data }) => {
  try {
    const reply = (await engine)(data);
    postMessage(reply, { transfer: [reply.buffer] });
  } catch (error) {
    postMessage((error as Error).message);
  }
});
