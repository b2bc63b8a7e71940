/** Bytes, and lists of them: a count, and then each part as its length and its bytes, in 64 bits little-endian. */

import { sum } from "./tensors.js";

export type Bytes = Uint8Array<ArrayBuffer>;

export const viewOf = (bytes: Bytes): DataView => new DataView(bytes.buffer, bytes.byteOffset, bytes.length);

export const encodeText = (text: string): Bytes => new TextEncoder().encode(text);

export const decodeText = (bytes: Bytes): string => new TextDecoder().decode(bytes);

export const drawBytes = (count: number): Bytes => crypto.getRandomValues(new Uint8Array(count));

export const countBytes = (pieces: readonly Bytes[]): number => sum(pieces.map((each) => each.length));

// Typed arrays are little-endian wherever WebAssembly runs.
export const packUint32 = (numbers: readonly number[]): Bytes => new Uint8Array(Uint32Array.from(numbers).buffer);

export const packUint64 = (numbers: readonly number[]): Bytes =>
  new Uint8Array(BigUint64Array.from(numbers, BigInt).buffer);

export const unpackUint32 = (bytes: Bytes): number[] => [...new Uint32Array(bytes.slice().buffer)];

export function concatenate(pieces: readonly Bytes[]): Bytes {
  const joined = new Uint8Array(countBytes(pieces));
  let at = 0;
  for (const piece of pieces) {
    joined.set(piece, at);
    at += piece.length;
  }
  return joined;
}

export function writeParts(parts: readonly Bytes[]): Bytes {
  return concatenate([packUint64([parts.length]), ...parts.flatMap((part) => [packUint64([part.length]), part])]);
}

/** Returns views of the parts. It throws a RangeError if the data ends before they do. */
export function readParts(data: Bytes): Bytes[] {
  const [view, parts] = [viewOf(data), [] as Bytes[]];
  for (let at = 8; parts.length < view.getBigUint64(0, true); ) {
    const start = at + 8;
    at = start + Number(view.getBigUint64(at, true));
    if (at > data.length) throw new RangeError("a list of parts is cut short");
    parts.push(data.subarray(start, at));
  }
  return parts;
}
