/** The party that encrypts: a client, who holds the secret key, or an invited party, who has only its public key. */

import { toHex } from "./base/formatting.js";
import { type Bytes, concatenate, countBytes, drawBytes, encodeText, packUint32, unpackUint32 } from "./base/frames.js";
import { isFloat } from "./base/numbers.js";
import { areEqual, sliceRows, sum, type Tensor } from "./base/tensors.js";
import {
  decodeSlots,
  encodeSlots,
  measureCiphertext,
  measureEvaluationKeys,
  measureSecretKey,
} from "./engine/descriptions.js";
import { Engine, type Reply } from "./engine/engine.js";
import { InputError } from "./errors.js";
import type { Slots } from "./fhe/packing.js";
import {
  type Envelope,
  hashSha256,
  KEY_FINGERPRINT_SIZE,
  type Kind,
  malformed,
  openEnvelope,
  requireAddress,
  requireSizes,
  seal,
} from "./format/envelope.js";
import type { Platform } from "./platform.js";
import { packBatch } from "./program/batches.js";
import type { Batch } from "./program/checks.js";
import { listStates, type Program } from "./program/program.js";
import { readResults, readStates } from "./program/results.js";
import type { Value } from "./types.js";

export type OnShare = (share: number) => void;

const CREDENTIAL_SIZE = 32;
const REQUEST_ID_SIZE = 16;

/** Draws a secret key, and returns its file. */
export async function drawSecretKey(program: Program, engine: Engine): Promise<Bytes> {
  await engine.openClient(program.spec);
  await engine.ask("generate_secret");
  const parts = [...(await engine.ask("secret_key")).parts, ...listCredentialSizes(program).map(drawBytes)];
  const address = { format: program.format, program: program.fingerprint, key: drawBytes(KEY_FINGERPRINT_SIZE) };
  return concatenate(await seal(address, "secret key", parts));
}

export class Client {
  /** The bytes of each evaluation key. */
  keySizes: readonly number[] = [];
  private opening: Promise<Reply> | undefined;
  private isClosed = false;

  private constructor(
    private readonly program: Program,
    private readonly key: Envelope,
    private readonly platform: Platform,
    private engine: Engine,
  ) {}

  /** Returns the client of a secret key's file, or of a public key's. */
  static async open(program: Program, file: Bytes, kind: Kind, platform: Platform, engine: Engine): Promise<Client> {
    const { parameters } = program.spec;
    if (kind === "public key" && !parameters.public_key) {
      throw new InputError(
        "this program has no room for the noise of a public key",
        "Compile it with public_key=True.",
      );
    }
    const key = requireAddress(await openEnvelope(file, kind), { program: program.fingerprint });
    const size = measureSecretKey(parameters);
    requireSizes(key, kind === "public key" ? [2 * size] : [size, ...listCredentialSizes(program)]);
    const client = new Client(program, key, platform, engine);
    const { header } = await client.openEngine();
    client.keySizes = [...measureEvaluationKeys(program.spec), ...header.bootstrapping_key_sizes!];
    return client;
  }

  get keyFingerprint(): string {
    return toHex(this.key.key);
  }

  /** The bytes of the ciphertexts of a result. */
  get outputSizes(): number[] {
    const { parameters, outputs } = this.program.spec;
    return outputs.map((type) => measureCiphertext(parameters, type));
  }

  /** Returns the secret by which a server knows the owner of what it keeps. Format 1 saved none, and takes a digest. */
  async readCredential(): Promise<Bytes> {
    const [secret, credential] = this.key.parts;
    return credential ?? hashSha256(encodeText("slotwise credential"), secret!);
  }

  /** Returns what a server needs to compute for this client. They do not let it decrypt. */
  async makeEvaluationKeys(onShare: OnShare): Promise<Bytes[]> {
    const keys: Bytes[] = [];
    for (const number of this.keySizes.keys()) {
      onShare(countBytes(keys) / sum(this.keySizes));
      keys.push(...(await this.ask("evaluation_key", { number })).parts);
    }
    return seal(this.key, "set of evaluation keys", keys);
  }

  /** Returns a request with the ciphertexts of a batch. */
  async encrypt(batch: Batch, onShare: OnShare): Promise<Bytes[]> {
    const { program } = this;
    const numbers = [...batch.tensors.keys()];
    const count = sum(numbers.flatMap((number) => program.arguments[number]!.forms).map((form) => form.inputs.length));
    const ciphertexts: Bytes[] = [];
    for (const [input, slots] of packBatch(program, batch)) {
      onShare(ciphertexts.length / count);
      const table = encodeSlots(slots, program.spec.parameters.plain_modulus);
      ciphertexts.push(...(await this.ask("encrypt", { inputs: [input] }, [table])).parts);
    }
    const id = listStates(program).length ? [drawBytes(REQUEST_ID_SIZE)] : [];
    return seal(this.key, "request", [packUint32([batch.rows, ...numbers]), ...id, ...ciphertexts]);
  }

  /** Returns the message of one evaluation. The public arguments travel in the clear. */
  sealCall(request: readonly Bytes[], clear: Batch | undefined): Promise<Bytes[]> {
    const parts = [...(clear?.tensors ?? [])].map(([number, tensor]) => {
      const { batched, dtype } = this.program.arguments[number]!;
      const { data } = batched && clear?.rows ? sliceRows(tensor, 0, clear.rows) : tensor;
      return new Uint8Array(
        (isFloat(dtype) ? Float64Array.from(data, Number) : BigInt64Array.from(data, BigInt)).buffer,
      );
    });
    return seal(this.key, "call", [packUint32([1]), concatenate(request), ...parts]);
  }

  /** Returns the results of a batch. A short Stored table makes them short too, so the server says how many rows count. */
  async decrypt(result: Bytes, batch: Batch): Promise<Tensor[]> {
    const { program } = this;
    const envelope = requireAddress(await openEnvelope(result, "result"), this.key);
    const [head, ...ciphertexts] = requireSizes(envelope, [4, ...this.outputSizes]);
    const rows = unpackUint32(head!)[0]!;
    const batched = program.arguments.filter((each) => each.batched);
    const isKnown = !batched.length || batched.some(({ number }) => batch.tensors.has(number));
    if (isKnown ? rows !== batch.rows : rows >= batched[0]!.shape[0]!) throw malformed("result");
    const vectors = await this.decryptSlots(ciphertexts);
    try {
      return readResults(program, vectors, { rows, span: batch.span });
    } catch (error) {
      if (!(error instanceof InputError && listStates(program).length)) throw error;
      const counted = "A server that keeps the States has counted this call, so do not repeat it.";
      throw new InputError(error.cause, `${error.wayOut} ${counted}`);
    }
  }

  async decryptState(message: Bytes): Promise<Value> {
    const { program } = this;
    const states = listStates(program);
    const envelope = requireAddress(await openEnvelope(message, "state"), this.key);
    const head = envelope.parts[0];
    const entries = head && head.length % 8 === 0 ? unpackUint32(head) : [];
    const [numbers, calls] = [0, 1].map((field) => entries.filter((_, at) => at % 2 === field)) as [number[], number[]];
    const absent = states.find(({ number }) => !numbers.includes(number));
    if (absent && numbers.length) {
      throw new InputError(`arg${absent.number} has not been stored`, "Store it first, with remote.store.");
    }
    const most = Math.min(...program.description.states.map((each) => each.calls));
    const wanted = states.map(({ number }) => number);
    if (!areEqual(numbers, wanted) || calls.some((count) => count > most)) throw malformed("state");
    const count = sum(program.results.slice(0, states.length).map((each) => each.outputs.length));
    const [, ...ciphertexts] = requireSizes(envelope, [8 * states.length, ...this.outputSizes.slice(0, count)]);
    return readStates(program, await this.decryptSlots(ciphertexts));
  }

  close(): void {
    this.isClosed = true;
    this.engine.close();
  }

  /** Takes the ciphertexts of the first outputs. */
  private async decryptSlots(ciphertexts: readonly Bytes[]): Promise<Slots[]> {
    const { outputs, parameters } = this.program.spec;
    const vectors: Slots[] = [];
    for (const [at, ciphertext] of ciphertexts.entries()) {
      const { parts } = await this.ask("decrypt", { types: [outputs[at]] }, [ciphertext]);
      vectors.push(decodeSlots(parts[0]!, parameters.plain_modulus));
    }
    return vectors;
  }

  private async ask(request: string, fields: object, parts: readonly Bytes[] = []): Promise<Reply> {
    await this.openEngine();
    return this.engine.ask(request, fields, parts);
  }

  /** Gives the engine the spec and the key, once. An engine that has failed is replaced. */
  private openEngine(): Promise<Reply> {
    if (this.engine.failure && !this.isClosed) [this.engine, this.opening] = [new Engine(this.platform), undefined];
    this.opening ??= (async () => {
      const opened = await this.engine.openClient(this.program.spec);
      await this.engine.ask(this.key.kind === "public key" ? "set_public_key" : "set_secret_key", {}, [
        this.key.parts[0]!,
      ]);
      return opened;
    })();
    return this.opening;
  }
}

function listCredentialSizes({ format }: Program): number[] {
  return format > 1 ? [CREDENTIAL_SIZE] : [];
}
