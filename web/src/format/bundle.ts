/** Reads a bundle: all that a client needs of a program. It may be a stranger's, so nothing in it is trusted. */

import { Decompress } from "fzstd";
import { isInteger, parse as parseJson } from "lossless-json";
import * as v from "valibot";
import { escapeUnprintable } from "../base/formatting.js";
import { type Bytes, concatenate, decodeText, readParts } from "../base/frames.js";
import { isFloat, narrow, type Scalar } from "../base/numbers.js";
import { areEqual, broadcastsTo, countElements, range, type Shape, type Tensor } from "../base/tensors.js";
import { FormatError, InputError, SlotwiseError, verify } from "../errors.js";
import { findCodedShape } from "../fhe/codes.js";
import { LAST_POSITION, type Layout, readDiagonals, readDigits, readIndex } from "../fhe/layouts.js";
import { Packing } from "../fhe/packing.js";
import { countSlots, FORMAT_1_MAX_LOG_QP, findWeakness, MAX_LOG_QP, measureLogQP } from "../fhe/parameters.js";
import type { Argument, Form, Program, Result } from "../program/program.js";
import { areBoundsInOrder, type Spec } from "../program/specs.js";
import { type Envelope, hashSha256, haveSameBytes, malformed, openEnvelope } from "./envelope.js";
import * as schema from "./schema.js";
import { verifyProgram } from "./verification.js";

export const LARGEST_BUNDLE = 2 ** 29; // in bytes, once it is decompressed

export async function readBundle(data: Bytes): Promise<Program> {
  const envelope = await openEnvelope(data, "bundle");
  try {
    return await readProgram(envelope);
  } catch (error) {
    // The checksum was right, so only a forger's bundle fails here, or one of a later release.
    if (error instanceof SlotwiseError) throw error;
    throw malformed("bundle", escapeUnprintable((error as Error).message.slice(0, 200)));
  }
}

async function readProgram({ format, program: fingerprint, parts }: Envelope): Promise<Program> {
  const record = decompress(parts[0]!);
  verify(haveSameBytes(await hashSha256(record), fingerprint), "its fingerprint");
  const [text, ...blobs] = readParts(record);
  const description = v.parse(schema.description, readJson(text!));
  if (description.backend !== "lattigo") {
    throw new InputError(
      `this program is for the ${escapeUnprintable(description.backend)} backend, and JavaScript has only lattigo`,
      "Compile it for the default backend.",
    );
  }
  requireSecurity(description.terms.parameters, format);
  const { names, ...stats } = v.parse(schema.notes, readJson(parts[1]!));
  const reader = new Reader(description, blobs);
  const program: Program = {
    format,
    fingerprint,
    spec: description.terms,
    arguments: description.arguments.map((each, number) => reader.readArgument(each, number)),
    results: description.results.map((each) => reader.readResult(each)),
    witnesses: description.witnesses.map((each) => reader.readResult(each)),
    description,
    names,
    stats,
  };
  verifyProgram(program);
  return program;
}

function requireSecurity(parameters: schema.Parameters, format: number): void {
  const weakness = findWeakness(parameters, format === 1 ? FORMAT_1_MAX_LOG_QP : MAX_LOG_QP);
  if (weakness) {
    throw new FormatError(`these parameters are not secure: ${weakness}`, "Do not use them, or trust their source.");
  }
  if (findWeakness(parameters, MAX_LOG_QP)) {
    const { degree } = parameters.ring;
    console.warn(
      `slotwise: this program was compiled under older limits: its modulus has ${measureLogQP(parameters)} bits, and ` +
        `the current guidelines for 128-bit security allow ${MAX_LOG_QP[degree]} at ring degree ${degree}. It still ` +
        "runs. To meet them, compile it again and make new keys.",
    );
  }
}

function decompress(compressed: Bytes): Bytes {
  const blocks: Bytes[] = [];
  let size = 0;
  new Decompress((block) => {
    size += block.length;
    if (size > LARGEST_BUNDLE) throw new Error(`it takes more than ${LARGEST_BUNDLE >> 20} MiB`);
    blocks.push(block.slice());
  }).push(compressed, true);
  return concatenate(blocks);
}

/** Primes and bounds may have 64 bits, which `JSON.parse` would round. */
export function readJson(text: Bytes): unknown {
  return parseJson(decodeText(text), null, (number) => (isInteger(number) ? narrow(BigInt(number)) : Number(number)));
}

/** Builds the parts of a program that refer to the record's raw arrays, and those that number its ciphertexts. */
class Reader {
  private inputs = 0;
  private outputs = 0;

  constructor(
    private readonly description: schema.Description,
    private readonly blobs: readonly Bytes[],
  ) {}

  readArgument(stored: schema.Argument, number: number): Argument {
    const { shape, packing, codes, batched, headers } = stored;
    verify(countElements(shape) <= LARGEST_BUNDLE, "its shapes");
    const forms = [...(packing ? [{ code: null, spread: null, packing }] : []), ...codes].map((each): Form => {
      const read = this.readPacking(each.code ? findCodedShape(each.code, each.spread, shape) : shape, each.packing);
      this.inputs += read.ciphertexts;
      return { ...each, packing: read, inputs: range(read.ciphertexts, this.inputs - read.ciphertexts) };
    });
    const state = this.description.states.find((each) => each.argument === number);
    const firstValue = state && this.readSpec(stored, state.bounds);
    const isKept = Boolean(state) || this.description.stored.includes(number);
    return { ...this.readSpec(stored, stored.bounds), number, forms, batched, headers, firstValue, isKept };
  }

  readResult({ shape, dtype, packing }: schema.Description["results"][number]): Result {
    const read = this.readPacking(shape, packing);
    this.outputs += read.ciphertexts;
    return { dtype, packing: read, outputs: range(read.ciphertexts, this.outputs - read.ciphertexts) };
  }

  private readSpec({ shape, dtype }: schema.Argument, bounds: schema.Bounds): Spec {
    const [lows, highs] = bounds.map((end): Tensor => {
      if (typeof end !== "object") return { shape: [], data: [end] };
      const words = this.copyBlob(end.values);
      const data: Scalar[] = isFloat(dtype)
        ? [...new Float64Array(words)]
        : Array.from(new BigInt64Array(words), narrow);
      verify(data.length === countElements(end.shape) && broadcastsTo(end.shape, shape), "its bounds");
      return { shape: end.shape, data };
    }) as [Tensor, Tensor];
    const isSound = (end: Scalar) => (isFloat(dtype) ? Number.isFinite : Number.isInteger)(Number(end));
    verify(lows.data.every(isSound) && highs.data.every(isSound), "its bounds");
    const spec = { shape, dtype, lows, highs };
    verify(areBoundsInOrder(spec), "its bounds");
    return spec;
  }

  private readPacking(shape: Shape, stored: schema.StoredPacking): Packing {
    const slots = countSlots(this.description.terms.parameters);
    const layout =
      typeof stored.index === "number"
        ? readIndex(this.readIndexBlob(stored.index, stored.coding), shape, stored.ciphertexts, slots)
        : this.readRegularLayout(shape, stored, slots);
    return new Packing(shape, layout, slots);
  }

  /** Nothing is counted through before its size is known to be within reason. */
  private readRegularLayout(shape: Shape, stored: schema.StoredPacking, slots: number): Layout {
    const { ciphertexts, digits, diagonals, period } = stored;
    const [form, { inputs, outputs }] = [digits ?? diagonals, this.description.terms];
    verify(form && areEqual(form.shape, shape) && period <= LAST_POSITION, "a layout");
    verify(countElements(shape) <= Math.min(ciphertexts * slots, LARGEST_BUNDLE), "a layout");
    verify(ciphertexts <= Math.max(inputs.length, outputs.length) && (diagonals?.slots ?? slots) === slots, "a layout");
    const layout = digits ? readDigits(digits, period, slots) : readDiagonals(diagonals!, period, ciphertexts);
    verify(layout.starts.length === ciphertexts, "a layout");
    return layout;
  }

  private readIndexBlob(number: number, coding: schema.StoredPacking["coding"]): Int32Array {
    const index = new Int32Array(this.copyBlob(number));
    if (coding === "steps") for (let at = 1; at < index.length; at++) index[at]! += index[at - 1]!;
    return index;
  }

  /** A copy starts at a multiple of any element's size. */
  private copyBlob(number: number): ArrayBuffer {
    verify(this.blobs[number], "its arrays");
    return this.blobs[number].slice().buffer;
  }
}
