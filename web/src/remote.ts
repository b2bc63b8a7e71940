/** The client's end of `slotwise serve`. */

import * as v from "valibot";
import { quote, toHex } from "./base/formatting.js";
import type { Bytes } from "./base/frames.js";
import { sum, type Tensor } from "./base/tensors.js";
import { Client, drawSecretKey } from "./client.js";
import { Engine } from "./engine/engine.js";
import { BackendError, FormatError, InputError, TokenError, UnconfirmedError } from "./errors.js";
import { LARGEST_BUNDLE, readBundle } from "./format/bundle.js";
import { Connection, UnansweredError } from "./http/connection.js";
import {
  type Endpoint,
  HandleEndpoint,
  OwnerEndpoint,
  PartyEndpoint,
  type Timeouts,
  type Tracker,
} from "./http/endpoints.js";
import { KeptKeys, Keys } from "./keys.js";
import type { Platform } from "./platform.js";
import { checkBatches } from "./program/batches.js";
import { bind } from "./program/binding.js";
import type { Batch } from "./program/checks.js";
import { computePin, describeProgram } from "./program/info.js";
import { type Argument, isSecret, listGivenArguments, listStates, type Program } from "./program/program.js";
import { finishResults } from "./program/results.js";
import type { Options, ProgramInfo, Remote, Traffic, Value } from "./types.js";

const TIMEOUT = 30; // seconds of silence, by default, from a server that has little to do
const RETRYING = 60; // seconds for which a request is sent again, by default
const TURNS = 10; // evaluations that a call may wait for by default: those before it, and its own tries

const OPTIONS = v.strictObject({
  token: v.optional(v.string()),
  fingerprint: v.optional(v.string()),
  secretKey: v.optional(v.instance(Uint8Array)),
  keepKeys: v.optional(v.boolean()),
  timeout: v.optional(v.pipe(v.number(), v.gtValue(0))),
  onProgress: v.optional(v.function()),
});

/** What a connection has once it is open. An invited party lacks the last three. */
interface Session {
  readonly program: Program;
  readonly fingerprint: string;
  readonly connection: Connection;
  /** The arguments that a call brings. */
  readonly called: readonly Argument[];
  readonly keepsData: boolean;
  readonly client: Client;
  readonly endpoint: Endpoint;
  readonly secretKey?: Bytes;
  readonly keys?: Keys;
  readonly owner?: OwnerEndpoint | undefined;
}

export async function connectOn(platform: Platform, url: string | URL, options: Options): Promise<Remote> {
  checkOptions(platform, options);
  const connection = new Connection(platform, url, options.token);
  const engine = new Engine(platform); // it loads while the bundle does
  try {
    return new OpenRemote(await openSession(platform, connection, engine, options), options);
  } catch (error) {
    engine.close();
    throw error;
  }
}

/** A misspelt `fingerprint` or `secretKey` must not go unnoticed. */
function checkOptions({ shelf }: Platform, options: Options): void {
  const { issues } = v.safeParse(OPTIONS, options);
  if (issues) {
    // An issue's own message would quote the value, which may be a token.
    const name = v.getDotPath(issues[0]);
    const isKnown = name && Object.hasOwn(OPTIONS.entries, name);
    throw new InputError(
      !name
        ? "the options must be an object"
        : isKnown
          ? `${name} has a value that it cannot take`
          : `there is no option ${quote(name)}`,
      "The options are token and fingerprint (strings), secretKey (bytes), keepKeys (a boolean), " +
        "timeout (positive seconds) and onProgress (a function).",
    );
  }
  const { token, secretKey, keepKeys } = options;
  if (secretKey && parseInvitation(token)) {
    throw new InputError("this token is an invitation, for a party without the secret key", "Give only one of them.");
  }
  if (secretKey && keepKeys) throw new InputError("keepKeys keeps a key of its own", "Give it or secretKey, not both.");
  if (keepKeys && !shelf) {
    throw new InputError(
      "keepKeys needs a browser",
      "Write what exportKey returns to a file, and give it as secretKey.",
    );
  }
}

async function openSession(platform: Platform, connection: Connection, engine: Engine, options: Options) {
  const message = { timeout: options.timeout ?? TIMEOUT, most: LARGEST_BUNDLE };
  const answer = connection.requireSuccess(await connection.send("GET", "bundle", message));
  const program = await readBundle(answer.body);
  const fingerprint = await computePin(program);
  if (options.fingerprint !== undefined && options.fingerprint !== fingerprint) {
    throw new FormatError(
      `the server has the program ${fingerprint}, not ${options.fingerprint}`,
      "Ask its operator whether it has changed. If it should not have, do not trust the server.",
    );
  }
  const [holdsPublic, keepsData] = ["holds-public", "keeps-data"].map(
    (name) => answer.findHeader(`slotwise-${name}`) === "1",
  ) as [boolean, boolean];
  const called = listGivenArguments(program).filter((each) =>
    isSecret(each) ? !(each.isKept && keepsData) : !holdsPublic,
  );
  const timeouts = chooseTimeouts(program, options.timeout);
  const shared = { program, fingerprint, connection, called, keepsData };
  const publicKeyDigest = parseInvitation(options.token);
  if (publicKeyDigest) {
    const endpoint = new PartyEndpoint(connection, timeouts);
    const publicKey = await endpoint.fetchPublicKey(publicKeyDigest);
    return { ...shared, endpoint, client: await Client.open(program, publicKey, "public key", platform, engine) };
  }
  const kept = options.keepKeys
    ? new KeptKeys(platform.shelf!, `${connection.name} ${toHex(program.fingerprint)}`)
    : undefined;
  const draw = () => drawSecretKey(program, engine);
  const secretKey = options.secretKey ? new Uint8Array(options.secretKey) : await (kept?.findSecretKey(draw) ?? draw());
  const client = await Client.open(program, secretKey, "secret key", platform, engine);
  const keys = await Keys.open(client, kept);
  const owner = keepsData ? new OwnerEndpoint(connection, timeouts, keys, await client.readCredential()) : undefined;
  // The keys of a visitor who stores nothing would only litter the folder.
  const lasts = program.arguments.some((each) => each.isKept) || options.secretKey;
  const endpoint = owner && lasts ? owner : new HandleEndpoint(connection, timeouts, keys);
  return { ...shared, client, endpoint, secretKey, keys, owner };
}

/** Returns the digest of the public key that an invitation names, or undefined for any other token. */
function parseInvitation(token: string | undefined): string | undefined {
  if (!token?.startsWith("slotwise-party.")) return undefined;
  const digest = /^slotwise-party(?:\.([0-9a-f]{32})){3}$/.exec(token)?.[1];
  if (!digest) throw new TokenError("this invitation is cut short, or damaged", "Copy the whole token again.");
  return digest;
}

function chooseTimeouts({ stats }: Program, timeout: number | undefined): Timeouts {
  if (timeout) return { short: timeout, long: timeout, retrying: timeout };
  const predicted = Math.max(Number(stats.predicted_ms) / 1000 || 0, 0);
  return { short: TIMEOUT, long: TURNS * (60 + 50 * predicted), retrying: RETRYING };
}

class OpenRemote implements Remote {
  readonly program: ProgramInfo;
  readonly isInvited: boolean;
  readonly keyBytes: number;
  // Private to the language, so that logging a remote does not print its key.
  readonly #session: Session;
  readonly #onProgress: Options["onProgress"];
  #isKeySaved: boolean;

  constructor(session: Session, options: Options) {
    this.program = describeProgram(session.program, session.fingerprint, session.called, Boolean(session.owner));
    this.isInvited = !session.secretKey;
    this.keyBytes = session.secretKey ? sum(session.client.keySizes) : 0;
    this.#session = session;
    this.#onProgress = options.onProgress;
    this.#isKeySaved = Boolean(options.secretKey || options.keepKeys);
  }

  get bytesSent(): Traffic {
    return { ...this.#session.connection.bytesSent };
  }

  async call(...values: unknown[]): Promise<Value> {
    const { program, called, client } = this.#session;
    const given = [...bind(program, called, values)];
    const select = (secret: boolean) => new Map(given.filter(([at]) => isSecret(program.arguments[at]!) === secret));
    const batches = checkBatches(program, select(true));
    const clear = select(false).size ? checkBatches(program, select(false)) : undefined;
    if (clear) requireSameRows(program, batches, clear);
    const results: Tensor[][] = [];
    for (const [at, batch] of batches.entries()) {
      const track = this.#track(at, batches.length);
      const call = await client.sealCall(await client.encrypt(batch, track("encrypting")), clear?.[at]);
      results.push(await this.#run(call, batch, track));
    }
    return this.#finish(results);
  }

  async store(...values: unknown[]): Promise<void> {
    const { program, client } = this.#session;
    const [owner, kept] = [this.#requireOwner(), program.arguments.filter((each) => each.isKept)];
    if (!kept.length) {
      throw new InputError("this program keeps no argument on the server", "Compile it with sw.Stored or sw.State.");
    }
    const [batch] = checkBatches(program, bind(program, kept, values, true));
    await this.#session.keys!.requireStillKept();
    await owner.store(await client.encrypt(batch!, this.#track()("encrypting")), this.#track());
    if (!this.#isKeySaved) {
      console.warn(
        "slotwise: the secret key is not saved, and without it nobody can use or delete what the server now keeps. " +
          "Keep what remote.exportKey() returns, and later give it to connect as secretKey.",
      );
    }
  }

  async state(): Promise<Value> {
    const { client } = this.#session;
    return client.decryptState(await this.#requireOwner().fetchState(this.#measureResult(), this.#track()));
  }

  async delete(): Promise<void> {
    const owner = this.#requireOwner();
    await owner.delete(this.#track());
    if (this.#session.endpoint !== owner) await this.#session.endpoint.close();
  }

  exportKey(): Uint8Array {
    if (!this.#session.secretKey) throw ownerOnlyError();
    this.#isKeySaved = true;
    return this.#session.secretKey.slice();
  }

  async forgetKeys(): Promise<void> {
    await this.#session.keys?.forget();
  }

  async close(): Promise<void> {
    this.#session.client.close();
    await this.#session.endpoint.close().catch((error) => {
      if (!(error instanceof BackendError)) throw error;
    });
  }

  /** Sends a call, and returns the results of its batch. An invited party gets none. */
  async #run(call: Bytes[], batch: Batch, track: Tracker): Promise<Tensor[]> {
    const { program, endpoint, keepsData, client } = this.#session;
    const result = await endpoint.run(call, this.#measureResult(), track).catch((error) => {
      if (!(error instanceof UnansweredError && keepsData && listStates(program).length)) throw error;
      // A program with a State has only this one batch.
      throw new UnconfirmedError(error.cause, async () => this.#finish([await this.#run(call, batch, track)]));
    });
    track("decrypting")(0);
    return this.isInvited ? [] : client.decrypt(result, batch);
  }

  #finish(batches: readonly Tensor[][]): Value {
    return this.isInvited ? null : finishResults(this.#session.program, batches);
  }

  /** Each ciphertext travels with its length. */
  #measureResult(): number {
    return sum(this.#session.client.outputSizes.map((size) => size + 8));
  }

  #requireOwner(): OwnerEndpoint {
    const { owner, secretKey } = this.#session;
    if (owner) return owner;
    if (!secretKey) throw ownerOnlyError();
    const wayOut = "Start it as `slotwise serve PROGRAM --data FOLDER`, and connect again.";
    throw new InputError("this server keeps nothing between calls", wayOut);
  }

  #track(batch = 0, batches = 1): Tracker {
    return (stage) => (share) => {
      try {
        this.#onProgress?.({ stage, share, batch, batches });
      } catch (error) {
        console.error(error); // a call that the server has counted must still give its result
      }
    };
  }
}

/** The server checks this too, but only once it has the call. */
function requireSameRows(program: Program, secret: readonly Batch[], clear: readonly Batch[]): void {
  const hasRows = ({ tensors }: Batch) => [...tensors.keys()].some((number) => program.arguments[number]!.batched);
  const [ours, theirs] = [secret.at(-1)!, clear.at(-1)!];
  if (secret.length !== clear.length || (hasRows(ours) && hasRows(theirs) && ours.rows !== theirs.rows)) {
    throw new InputError("the arguments of this call differ in their rows", "Give each as many.");
  }
}

function ownerOnlyError(): InputError {
  const cause = "this token is an invitation, which lets its holder only make calls";
  return new InputError(cause, "Leave this to the State's owner, who has the secret key.");
}
