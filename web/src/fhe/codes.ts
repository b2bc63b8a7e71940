/**
 * The codes in which a client may send an argument, so that the server can compare it exactly.
 *
 * An element has a *key*, an integer that is in the same order. A code writes the key's distance from the lowest one as
 * digits, and each digit as bits, its *planes*. In base 4 the digit 2 is `1 1 0` as a thermometer, and `0 0 1 0` one-hot.
 */

import { setFloat16 } from "@petamoriken/float16";
import type { Scalar } from "../base/numbers.js";
import { countElements, findBroadcastSource, range, type Shape, type Tensor } from "../base/tensors.js";
import type { Code, Spread } from "../format/schema.js";

/** Gives the element of a tensor that has a row-major number. A coded tensor is never made whole. */
export type Lookup = (element: number) => Scalar;

const scratch = new DataView(new ArrayBuffer(8));

export function findCodedShape(code: Code, spread: Spread | null, shape: Shape): Shape {
  return [code.base - Number(code.kind === "thermometer"), code.digits, ...(spread?.shape ?? shape)];
}

/** Returns whether the code can write a value. Some digits of a longer number can be taken of any. */
export function canWrite(code: Code, value: Scalar): boolean {
  if (code.unit) return true;
  const distance = findKey(value, code.float_bits) - code.lowest;
  return distance >= 0 && distance < BigInt(code.base) ** BigInt(code.digits);
}

/** Returns the bits of a tensor's code, as `[plane, digit, ...]`. */
export function encode(code: Code, spread: Spread | null, { shape, data }: Tensor): Lookup {
  const base = BigInt(code.base);
  const units = listSignificance(code.digits).map((power) => (code.unit || 1n) * base ** BigInt(power));
  const size = countElements(spread?.shape ?? shape);
  return (element) => {
    const source = spread ? findBroadcastSource(element % size, spread.view, spread.shape) : element % size;
    const distance = BigInt.asUintN(64, findKey(data[source]!, code.float_bits) - code.lowest);
    const row = Math.floor(element / size);
    const [plane, digit] = [Math.floor(row / code.digits), Number((distance / units[row % code.digits]!) % base)];
    return Number(code.kind === "thermometer" ? plane < digit : plane === digit);
  };
}

/** An integer is its own key. A float's is the bits of its magnitude, with its sign. */
function findKey(value: Scalar, floatBits: Code["float_bits"]): bigint {
  if (!floatBits) return BigInt(value);
  const magnitude = Math.abs(Number(value));
  if (floatBits === 16) setFloat16(scratch, 0, magnitude);
  else if (floatBits === 32) scratch.setFloat32(0, magnitude);
  else scratch.setFloat64(0, magnitude);
  const key = scratch.getBigUint64(0) >> BigInt(64 - floatBits);
  return value < 0 ? -key : key;
}

/** Returns the power of the base that each digit counts: an odd number of blocks, each in bit-reversed order. */
function listSignificance(digits: number): number[] {
  const block = digits & -digits;
  const reverse = (at: number, size: number): number =>
    size > 1 ? (at % 2) * (size / 2) + reverse(at >> 1, size / 2) : 0;
  return range(digits).map((at) => at - (at % block) + reverse(at % block, block));
}
