/**
 * The routes that a client uses, one class for each way in, and when it sends a request again.
 *
 * Every request to a data folder is safe to repeat, so one that gets no answer is sent again for a while.
 */

import * as v from "valibot";
import { toHex } from "../base/formatting.js";
import { type Bytes, countBytes, drawBytes } from "../base/frames.js";
import type { OnShare } from "../client.js";
import { BackendError, SlotwiseError } from "../errors.js";
import { LARGEST_BUNDLE } from "../format/bundle.js";
import { hashSha256 } from "../format/envelope.js";
import type { Keys } from "../keys.js";
import type { HttpAnswer } from "../platform.js";
import type { Progress } from "../types.js";
import { type Connection, type Message, UnansweredError, UnreachableError } from "./connection.js";

const [SLOW, GONE, BUSY] = [408, 410, 503];

const keysAnswer = v.object({ handle: v.pipe(v.string(), v.regex(/^[\w-]{1,200}$/)) });

/** In seconds. */
export interface Timeouts {
  /** Of silence from a server that has little to do. */
  readonly short: number;
  /** Of silence from one that takes in a body, waits for its turn or evaluates. */
  readonly long: number;
  /** For which a request is sent again. */
  readonly retrying: number;
}

/** Returns what reports the share of a stage that is done. */
export type Tracker = (stage: Progress["stage"]) => OnShare;

export interface Endpoint {
  /** Returns the result of a sealed call, which has about `most` bytes. */
  run(call: readonly Bytes[], most: number, track: Tracker): Promise<Bytes>;
  close(): Promise<unknown>;
}

/** For keys that the server has only in memory, under a handle. */
export class HandleEndpoint implements Endpoint {
  private uploading: Promise<void> | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly timeouts: Timeouts,
    private readonly keys: Keys,
  ) {}

  async run(body: readonly Bytes[], most: number, track: Tracker): Promise<Bytes> {
    const message = { timeout: this.timeouts.long, body, most, onShare: trackCall(track) };
    const deadline = Date.now() + 1000 * this.timeouts.retrying;
    for (let stale: string | undefined; ; ) {
      if (!this.keys.handle || this.keys.handle === stale) {
        this.uploading ??= this.uploadKeys(track).finally(() => {
          this.uploading = undefined;
        });
        await this.uploading;
      }
      const { handle } = this.keys;
      const answer = await this.connection.send("POST", `keys/${handle}/run`, message);
      if (answer.status !== GONE || (stale && Date.now() > deadline))
        return this.connection.requireSuccess(answer).body;
      stale = handle;
    }
  }

  async close(): Promise<void> {
    const { handle } = this.keys;
    if (!handle) return;
    await this.keys.setHandle(undefined);
    await this.connection.send("DELETE", `keys/${handle}`, { timeout: this.timeouts.short });
  }

  private async uploadKeys(track: Tracker): Promise<void> {
    const message = await describeUpload(this.keys, this.timeouts, track);
    const deadline = Date.now() + 1000 * this.timeouts.retrying;
    for (;;) {
      const answer = await this.connection.send("POST", "keys", message);
      if (answer.status !== BUSY || Date.now() > deadline) {
        return this.keys.setHandle(this.connection.readJson(answer, keysAnswer).handle);
      }
      await sleep(0.1 + Math.random());
    }
  }
}

/** For a client of the server's data folder, who shows its credential. */
export class OwnerEndpoint implements Endpoint {
  private uploading: Promise<HttpAnswer> | undefined;

  constructor(
    private readonly connection: Connection,
    private readonly timeouts: Timeouts,
    private readonly keys: Keys,
    private readonly credential: Bytes,
  ) {}

  async run(body: readonly Bytes[], most: number, track: Tracker): Promise<Bytes> {
    return (await this.ask(track, () => this.send("POST", "/run", { body, most, onShare: trackCall(track) }))).body;
  }

  async store(body: readonly Bytes[], track: Tracker): Promise<void> {
    const headers = { "slotwise-attempt": toHex(drawBytes(16)) };
    const upload = async () => {
      // The answer to a body is read only once all of that is sent, so a refusal is better asked for first.
      const room = await this.send("GET", `/room?size=${countBytes(body)}`);
      return room.status >= 300 ? room : this.send("POST", "/values", { body, headers, onShare: track("sending") });
    };
    try {
      await this.ask(track, upload);
    } catch (error) {
      if (!(error instanceof UnansweredError)) throw error;
      throw new BackendError(error.cause, "The server has the old value or the new one, whole. Store it again.");
    }
  }

  async fetchState(most: number, track: Tracker): Promise<Bytes> {
    return (await this.ask(track, () => this.send("GET", "/state", { most }))).body;
  }

  async delete(track: Tracker): Promise<void> {
    await this.ask(track, () => this.send("DELETE", ""));
  }

  close(): Promise<unknown> {
    return this.send("DELETE", "/memory", { timeout: this.timeouts.short });
  }

  /** Returns the server's assent. It uploads the keys only if the server says that it lacks them. */
  private ask(track: Tracker, send: () => Promise<HttpAnswer>): Promise<HttpAnswer> {
    return persist(this.connection, this.timeouts, async () => {
      const answer = await send();
      if (answer.status !== GONE) return answer;
      this.uploading ??= describeUpload(this.keys, this.timeouts, track)
        .then((message) => this.send("PUT", "/keys", message))
        .finally(() => {
          this.uploading = undefined;
        });
      const uploaded = await this.uploading;
      return uploaded.status >= 300 ? uploaded : send();
    });
  }

  private send(method: string, route: string, message: Partial<Message> = {}): Promise<HttpAnswer> {
    const timeout = method === "GET" ? this.timeouts.short : this.timeouts.long;
    const headers = { ...message.headers, "slotwise-credential": toHex(this.credential) };
    return this.connection.send(method, `client${route}`, { timeout, ...message, headers });
  }
}

/** For a party whose token is an invitation. */
export class PartyEndpoint implements Endpoint {
  constructor(
    private readonly connection: Connection,
    private readonly timeouts: Timeouts,
  ) {}

  /** Returns the owner's public key, whose digest the invitation names. */
  async fetchPublicKey(digest: string): Promise<Bytes> {
    const message = { timeout: this.timeouts.short, most: LARGEST_BUNDLE };
    const { body } = this.connection.requireSuccess(await this.connection.send("GET", "party/public-key", message));
    if (toHex(await hashSha256(body)).startsWith(digest)) return body;
    throw new BackendError(
      "the server gives another public key than the one that this invitation names",
      "Ask the owner for a new token. If that fails too, do not trust the server.",
    );
  }

  async run(body: readonly Bytes[], _most: number, track: Tracker): Promise<Bytes> {
    const message = { timeout: this.timeouts.long, body, onShare: trackCall(track) };
    return (await persist(this.connection, this.timeouts, () => this.connection.send("POST", "party/run", message)))
      .body;
  }

  /** Does nothing, since the keys in memory are the owner's. */
  async close(): Promise<void> {}
}

/**
 * Returns the server's assent, and sends again while it is away or busy.
 * Once a try has got no answer, any refusal is an `UnansweredError`, since that try may have taken effect.
 */
async function persist(connection: Connection, timeouts: Timeouts, send: () => Promise<HttpAnswer>) {
  for (let [deadline, pause, isInDoubt] = [Infinity, 0.1, false]; ; pause = Math.min(2 * pause, 1)) {
    let answer: HttpAnswer | undefined;
    try {
      answer = await send();
      return connection.requireSuccess(answer);
    } catch (error) {
      if (!(error instanceof SlotwiseError)) throw error;
      isInDoubt ||= error instanceof UnansweredError;
      deadline = Math.min(deadline, Date.now() + 1000 * timeouts.retrying);
      const mayPass = error instanceof UnreachableError || answer?.status === SLOW || answer?.status === BUSY;
      if (!mayPass || Date.now() > deadline) throw isInDoubt ? new UnansweredError(error.cause, error.wayOut) : error;
    }
    await sleep(pause * Math.random());
  }
}

async function describeUpload(keys: Keys, timeouts: Timeouts, track: Tracker): Promise<Message> {
  const body = await keys.findEvaluationKeys(track("making keys"));
  return { timeout: timeouts.long, body, holds: "keys", onShare: track("sending keys") };
}

/** Once a call is sent, the server is evaluating it. */
function trackCall(track: Tracker): OnShare {
  return (share) => (share < 1 ? track("sending")(share) : track("evaluating")(0));
}

function sleep(seconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, 1000 * seconds));
}
