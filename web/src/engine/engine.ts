/** Sends requests to the engine in its worker. docs/internals/engine.md lists them. */

import { stringify } from "lossless-json";
import { type Bytes, decodeText, encodeText, readParts, writeParts } from "../base/frames.js";
import { BackendError, FormatError } from "../errors.js";
import type { ClientSpec } from "../format/schema.js";
import type { EngineWorker, Platform } from "../platform.js";
import { describeSpec } from "./descriptions.js";

export interface Reply {
  readonly header: { readonly bootstrapping_key_sizes?: number[] };
  readonly parts: Bytes[];
}

export class Engine {
  /** Set once the worker has failed or is closed. It then answers nothing more. */
  failure: BackendError | undefined;
  private opened: Promise<Reply> | undefined;
  private readonly waiting: { resolve(reply: Bytes): void; reject(error: Error): void }[] = [];
  private readonly worker: EngineWorker;

  constructor(platform: Platform) {
    const onReply = (reply: Bytes) => {
      this.waiting.shift()?.resolve(reply);
      if (!this.waiting.length) this.worker.rest?.();
    };
    const wayOut = "Try again. If it ran out of memory, use the Python client for a program of this size.";
    this.worker = platform.startWorker(onReply, (reason) => this.close(`the engine has failed: ${reason}`, wayOut));
  }

  /** Has the engine set up its one program's parameters, unless it has already. */
  openClient(spec: ClientSpec): Promise<Reply> {
    this.opened ??= this.ask("open_client", { spec: describeSpec(spec) });
    return this.opened;
  }

  async ask(request: string, fields: object = {}, parts: readonly Bytes[] = []): Promise<Reply> {
    if (this.failure) throw this.failure;
    const reply = await new Promise<Bytes>((resolve, reject) => {
      this.waiting.push({ resolve, reject });
      this.worker.post(writeParts([encodeText(stringify({ request, ...fields })!), ...parts]));
    });
    const [text, ...rest] = readParts(reply);
    const { error, ...header } = JSON.parse(decodeText(text!));
    if (error) throw new (error.kind === "FormatError" ? FormatError : BackendError)(error.cause, error.way_out);
    return { header, parts: rest };
  }

  close(cause = "this connection is closed", wayOut = "Connect again."): void {
    this.failure ??= new BackendError(cause, wayOut);
    this.worker.terminate();
    for (const { reject } of this.waiting.splice(0)) reject(this.failure);
  }
}
