/** The one wrapping of every file and message. docs/internals/formats.md describes it. */

import { createSHA256, createXXHash64, type IHasher } from "hash-wasm";
import { toHex } from "../base/formatting.js";
import { type Bytes, concatenate, encodeText, packUint32, packUint64, viewOf } from "../base/frames.js";
import { areEqual, range, sum } from "../base/tensors.js";
import { FormatError } from "../errors.js";

export const KEY_FINGERPRINT_SIZE = 16;

const FORMAT = 2;
const MAGIC = encodeText("SLOTWISE");
const HEADER_SIZE = 64;
const COPY_IT = "Copy it again from where it was made, as binary data.";

/** In the order of their numbers, from 1. */
const KINDS = [
  "program",
  "bundle",
  "secret key",
  "public key",
  "set of evaluation keys",
  "request",
  "result",
  "call",
  "request list",
  "result list",
  "state",
  "ledger",
  "data folder",
  "account",
] as const;

export type Kind = (typeof KINDS)[number];

/** Whom a file or a message belongs to. */
export interface Address {
  readonly format: number;
  /** The program's fingerprint. */
  readonly program: Bytes;
  /** The secret key's fingerprint. */
  readonly key: Bytes;
}

export interface Envelope extends Address {
  readonly kind: Kind;
  readonly parts: readonly Bytes[];
}

export async function hashSha256(...pieces: Bytes[]): Promise<Bytes> {
  return hash(await createSHA256(), pieces);
}

/** Returns the envelope in pieces, since keys and tables may be larger than one array can be. */
export async function seal({ format, program, key }: Address, kind: Kind, parts: readonly Bytes[]): Promise<Bytes[]> {
  const numbers = packUint32([format + ((KINDS.indexOf(kind) + 1) << 16), parts.length]);
  const pieces = [concatenate([MAGIC, numbers, program, key, packUint64(parts.map((each) => each.length))]), ...parts];
  return [...pieces, await computeChecksum(format, pieces)];
}

/** Returns the envelope, which must be whole and of this kind. Its parts are views of the data. */
export async function openEnvelope(data: Bytes, wanted: Kind): Promise<Envelope> {
  if (!data.length || data.subarray(0, MAGIC.length).some((byte, at) => byte !== MAGIC[at])) {
    throw new FormatError(
      `this is not a ${wanted}, nor anything else of slotwise's`,
      "Check that it is the right one.",
    );
  }
  if (data.length < HEADER_SIZE) throw new FormatError("this is cut short", COPY_IT);
  const view = viewOf(data);
  const [format, count] = [view.getUint16(8, true), view.getUint32(12, true)];
  if (format > FORMAT) {
    throw new FormatError(
      `this is in format ${format}, and this slotwise reads up to format ${FORMAT}`,
      "Upgrade slotwise. If it was made with this version, it is damaged.",
    );
  }
  const [start, room] = [HEADER_SIZE + 8 * count, data.length - measureChecksum(format)];
  const sizes = range(start <= room ? count : 0).map((at) => Number(view.getBigUint64(HEADER_SIZE + 8 * at, true)));
  if (start + sum(sizes) > room) throw new FormatError("this is cut short, or damaged", COPY_IT);
  let end = start;
  const parts = sizes.map((size) => {
    end += size;
    return data.subarray(end - size, end);
  });
  const kind = KINDS[view.getUint16(10, true) - 1];
  if (!format || !kind || !haveSameBytes(await computeChecksum(format, [data.subarray(0, end)]), data.subarray(end))) {
    throw new FormatError("this is damaged: its checksum does not match", COPY_IT);
  }
  if (kind !== wanted) {
    const advice = kind === "secret key" ? "Keep it to yourself: it decrypts everything." : "Check which is which.";
    throw new FormatError(`this is a ${kind}, not a ${wanted}`, advice);
  }
  return { format, kind, program: data.subarray(16, 48), key: data.subarray(48, HEADER_SIZE), parts };
}

/** Refuses an envelope of another program, or, if a key is given, of another key. */
export function requireAddress(envelope: Envelope, wanted: { program: Bytes; key?: Bytes }): Envelope {
  const wayOuts = {
    program: "Give both sides files from the same compilation, and make the keys and requests again from those.",
    key: "Use the keys of the client that it belongs to.",
  };
  for (const field of ["program", "key"] as const) {
    if (wanted[field] && !haveSameBytes(envelope[field], wanted[field])) {
      const [given, own] = [envelope[field], wanted[field]].map((each) => toHex(each.subarray(0, 4)));
      throw new FormatError(`this is a ${envelope.kind} for the ${field} ${given}, not for ${own}`, wayOuts[field]);
    }
  }
  return envelope;
}

/** Returns the parts, which must have these sizes. */
export function requireSizes({ kind, parts }: Envelope, sizes: readonly number[]): readonly Bytes[] {
  const lengths = parts.map((each) => each.length);
  if (!areEqual(lengths, sizes)) throw malformed(kind);
  return parts;
}

/** Returns the refusal of a file or a message whose parts are not what its kind needs. */
export function malformed(kind: Kind, detail = ""): FormatError {
  const cause = `this is a ${kind} that does not hold what it should`;
  return new FormatError(detail ? `${cause}: ${detail}` : cause, "Make it again with slotwise.");
}

export const haveSameBytes = (first: Bytes, second: Bytes): boolean => areEqual([...first], [...second]);

const measureChecksum = (format: number): number => (format === 1 ? 32 : 8);

async function computeChecksum(format: number, pieces: readonly Bytes[]): Promise<Bytes> {
  return hash(await (format === 1 ? createSHA256() : createXXHash64()), pieces);
}

function hash(hasher: IHasher, pieces: readonly Bytes[]): Bytes {
  for (const piece of pieces) hasher.update(piece);
  return new Uint8Array(hasher.digest("binary"));
}
