/** What differs between a browser and Node. */

import type { Bytes } from "./base/frames.js";

export interface Platform {
  /** Starts a worker that loads the engine. It answers each message with one, in order. */
  startWorker(onReply: (reply: Bytes) => void, onFailure: (reason: string) => void): EngineWorker;
  send(request: HttpRequest): Promise<HttpAnswer>;
  /** What a relative URL starts from. */
  readonly baseUrl?: string;
  readonly shelf?: Shelf;
}

export interface EngineWorker {
  post(message: Bytes): void;
  /** Says that no reply is due, so that it need not keep a process alive. */
  rest?(): void;
  terminate(): void;
}

export interface HttpRequest {
  readonly method: string;
  readonly url: URL;
  readonly headers: Readonly<Record<string, string>>;
  readonly body: readonly Bytes[];
  readonly signal: AbortSignal;
  /** Each is told the bytes so far. */
  onSent(bytes: number): void;
  onReceived(bytes: number): void;
}

export interface HttpAnswer {
  readonly status: number;
  readonly body: Bytes;
  findHeader(name: string): unknown;
}

/** Values that outlast the page. */
export interface Shelf {
  get<T>(name: string): Promise<T | undefined>;
  /** Replaces a value in one transaction, so that two tabs cannot both be the first. */
  update<T>(name: string, replace: (old: T | undefined) => T): Promise<void>;
  delete(name: string): Promise<void>;
}
