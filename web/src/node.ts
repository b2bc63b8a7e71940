/** The package in Node: a worker thread, and Node's own HTTP. */

import { once } from "node:events";
import http from "node:http";
import https from "node:https";
import { Readable } from "node:stream";
import { Worker } from "node:worker_threads";
import { type Bytes, concatenate, countBytes } from "./base/frames.js";
import type { HttpAnswer, HttpRequest, Platform } from "./platform.js";
import { connectOn } from "./remote.js";
import type { Options, Remote } from "./types.js";

export * from "./api.js";

const CHUNK_SIZE = 2 ** 18;

/** Fetches the bundle of a `slotwise serve`, checks it, and makes a secret key for it. */
export function connect(url: string | URL, options: Options = {}): Promise<Remote> {
  return connectOn({ startWorker, send }, url, options);
}

const startWorker: Platform["startWorker"] = (onReply, onFailure) => {
  // The process's own options, such as --input-type, need not suit a worker.
  const worker = new Worker(new URL("./node-worker.js", import.meta.url), { execArgv: [] });
  worker.on("message", onReply).on("error", (error) => onFailure(error.message));
  return {
    post(message) {
      worker.ref();
      worker.postMessage(message, [message.buffer]);
    },
    rest: () => worker.unref(),
    terminate: () => worker.terminate(),
  };
};

/** Node's `fetch` gives up on an answer after five minutes, and an evaluation may take longer. */
async function send({ method, url, headers, body, signal, onSent, onReceived }: HttpRequest): Promise<HttpAnswer> {
  // Without an agent there is no idle connection, which the server could close just as it is used again.
  const options = { method, signal, agent: false, headers: { ...headers, "content-length": countBytes(body) } };
  const request = (url.protocol === "https:" ? https : http).request(url, options);
  // A server that refuses a body closes the connection after its answer, which is then all that matters.
  Readable.from(splitBody(body, onSent), { objectMode: false }).pipe(request.on("error", () => {}));
  const [response] = (await once(request, "response")) as [http.IncomingMessage];
  const chunks: Bytes[] = [];
  let size = 0;
  for await (const chunk of response) {
    chunks.push(chunk);
    size += chunk.length;
    onReceived(size);
  }
  return { status: response.statusCode!, body: concatenate(chunks), findHeader: (name) => response.headers[name] };
}

function* splitBody(body: readonly Bytes[], onSent: HttpRequest["onSent"]): Generator<Bytes> {
  let sent = 0;
  for (const piece of body) {
    for (let at = 0; at < piece.length; at += CHUNK_SIZE) {
      const chunk = piece.subarray(at, at + CHUNK_SIZE);
      sent += chunk.length;
      onSent(sent);
      yield chunk;
    }
  }
}
