/** A client's keys, and the handle under which the server has them. With a shelf, all outlast the page. */

import { toHex } from "./base/formatting.js";
import type { Bytes } from "./base/frames.js";
import type { Client, OnShare } from "./client.js";
import { BackendError, InputError } from "./errors.js";
import { openEnvelope } from "./format/envelope.js";
import type { Shelf } from "./platform.js";

/** The place on a shelf for one program at one server. A key must not be shown to two servers. */
export class KeptKeys {
  constructor(
    private readonly shelf: Shelf,
    private readonly place: string,
  ) {}

  /** Returns the secret key that is kept. If there is none, it keeps what `draw` gives. */
  async findSecretKey(draw: () => Promise<Bytes>): Promise<Bytes> {
    let key = (await this.get<Bytes>("secret key")) ?? (await draw());
    await this.update<Bytes>("secret key", (old) => {
      key = old ?? key;
      return key;
    });
    return key;
  }

  get<T>(name: string): Promise<T | undefined> {
    return this.shelf.get<T>(`${this.place} ${name}`).catch(refuse);
  }

  update<T>(name: string, replace: (old: T | undefined) => T): Promise<void> {
    return this.shelf.update(`${this.place} ${name}`, replace).catch(refuse);
  }

  async forget(): Promise<void> {
    for (const name of ["secret key", "evaluation keys", "handle"]) {
      await this.shelf.delete(`${this.place} ${name}`).catch(refuse);
    }
  }
}

/** What is kept beside a secret key names it, since another tab may have replaced that key meanwhile. */
interface Owned<T> {
  readonly owner: string;
  readonly value: T;
}

export class Keys {
  handle: string | undefined;

  private constructor(
    private readonly client: Client,
    private kept: KeptKeys | undefined,
  ) {}

  static async open(client: Client, kept: KeptKeys | undefined): Promise<Keys> {
    const keys = new Keys(client, kept);
    keys.handle = await keys.recall<string>("handle");
    return keys;
  }

  async findEvaluationKeys(onShare: OnShare): Promise<Bytes[]> {
    const recalled = await this.recall<Bytes[]>("evaluation keys");
    return recalled ?? this.keep("evaluation keys", await this.client.makeEvaluationKeys(onShare));
  }

  async setHandle(handle: string | undefined): Promise<void> {
    this.handle = handle;
    await this.keep("handle", handle);
  }

  /** Refuses to go on if another tab has forgotten the secret key, since what is stored under it would be lost. */
  async requireStillKept(): Promise<void> {
    if (!this.kept) return;
    const file = await this.kept.get<Bytes>("secret key");
    if (file && toHex((await openEnvelope(file, "secret key")).key) === this.client.keyFingerprint) return;
    throw new InputError("this browser no longer keeps this connection's key", "Connect again, and then store.");
  }

  /** Removes what is kept, and keeps nothing more. */
  async forget(): Promise<void> {
    const { kept } = this;
    this.kept = undefined;
    await kept?.forget();
  }

  private async recall<T>(name: string): Promise<T | undefined> {
    const owned = await this.kept?.get<Owned<T>>(name);
    return owned?.owner === this.client.keyFingerprint ? owned.value : undefined;
  }

  private async keep<T>(name: string, value: T): Promise<T> {
    await this.kept?.update<Owned<T>>(name, () => ({ owner: this.client.keyFingerprint, value }));
    return value;
  }
}

function refuse(error: unknown): never {
  throw new BackendError(`this browser cannot keep the keys: ${error}`, "Free some space, or do not keep them.");
}
