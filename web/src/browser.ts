/** The package in a browser: a Web Worker, XMLHttpRequest and IndexedDB. */

import { createStore, del, get, update } from "idb-keyval";
import type { HttpAnswer, HttpRequest, Platform } from "./platform.js";
import { connectOn } from "./remote.js";
import type { Options, Remote } from "./types.js";

export * from "./api.js";

/** Fetches the bundle of a `slotwise serve`, checks it, and makes a secret key for it. */
export function connect(url: string | URL, options: Options = {}): Promise<Remote> {
  const store = createStore("slotwise", "keys"); // which opens the database only when it is used
  const platform: Platform = {
    startWorker,
    send,
    baseUrl: location.href,
    shelf: {
      get: async (name) => get(name, store),
      update: async (name, replace) => update(name, replace, store),
      delete: async (name) => del(name, store),
    },
  };
  return connectOn(platform, url, options);
}

const startWorker: Platform["startWorker"] = (onReply, onFailure) => {
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module" });
  worker.addEventListener("message", ({ data }) => (typeof data === "string" ? onFailure(data) : onReply(data)));
  worker.addEventListener("error", (event) => onFailure(event.message ?? "worker.js cannot be loaded"));
  return { post: (message) => worker.postMessage(message, [message.buffer]), terminate: () => worker.terminate() };
};

/** Unlike `fetch`, XMLHttpRequest tells how much of a body is sent. */
function send({ method, url, headers, body, signal, onSent, onReceived }: HttpRequest): Promise<HttpAnswer> {
  return new Promise((resolve, reject) => {
    const request = new XMLHttpRequest();
    request.open(method, url);
    request.responseType = "arraybuffer";
    for (const [name, value] of Object.entries(headers)) request.setRequestHeader(name, value);
    request.upload.addEventListener("progress", ({ loaded }) => onSent(loaded));
    request.addEventListener("progress", ({ loaded }) => onReceived(loaded));
    request.addEventListener("loadend", () => {
      const { status, response } = request;
      if (!status) reject(new Error("the request has failed"));
      else resolve({ status, body: new Uint8Array(response), findHeader: (name) => request.getResponseHeader(name) });
    });
    signal.addEventListener("abort", () => request.abort());
    request.send(body.length ? new Blob([...body]) : null);
  });
}
