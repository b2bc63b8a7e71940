/**
 * Which element of a tensor sits in which slot, in each of the three forms that a bundle may give.
 *
 * Positions count through the ciphertexts laid end to end. A bundle may be a stranger's, so each form is verified.
 */

import { isPowerOfTwo, modulo } from "../base/numbers.js";
import { countElements, findGreatest, range, type Shape, sum } from "../base/tensors.js";
import { verify } from "../errors.js";
import type { Diagonals, Digits } from "../format/schema.js";

export interface Layout {
  /** The slots after which a ciphertext repeats. */
  readonly width: number;
  /** The position of the first slot of each ciphertext that holds any element. */
  readonly starts: readonly number[];
  /** Returns the row-major number of the element at a position, or -1. */
  findElement(position: number): number;
}

export const LAST_POSITION = 2 ** 48; // so that every sum of positions is exact

/** Reads a table with the element in each slot of so many ciphertexts. */
export function readIndex(index: Int32Array, shape: Shape, ciphertexts: number, slots: number): Layout {
  const [width, size] = [index.length / ciphertexts, countElements(shape)];
  verify((width === slots || (ciphertexts === 1 && slots % width === 0)) && size <= index.length, "a layout");
  const isHeld = new Uint8Array(size);
  for (const element of index) isHeld[element] = 1;
  verify(index.every((element) => element < size) && isHeld.every(Boolean), "a layout");
  const starts = range(ciphertexts)
    .map((number) => number * width)
    .filter((start) => index.subarray(start, start + width).some((element) => element >= 0));
  return { width, starts, findElement: (position) => index[position]! };
}

/** Reads a layout in which a position is the `first`, plus each digit of the element's indices times its step. */
export function readDigits(digits: Digits, period: number, slots: number): Layout {
  const { shape, first } = digits;
  verify(areValid(digits), "a layout");
  const lines = shape.map((_, axis) => listEnds(digits, axis, slots));
  verifyPeriod(period, first + sum(lines.map(findGreatest)));
  const ends = lines.reduce((sums, line) => sums.flatMap((each) => line.map((end) => each + end)), [first]);
  const starts = [...new Set(ends.map((end) => end - (end % slots)))].sort((a, b) => a - b);
  const pieces = digits.pieces.toSorted((a, b) => b.step - a.step);
  const findElement = (position: number): number => {
    const index = shape.map(() => 0);
    let rest = position - first;
    for (const { axis, size, stride, step } of pieces) {
      const digit = Math.floor(rest / step);
      if (digit < 0 || digit >= size) return -1;
      rest -= digit * step;
      index[axis]! += digit * stride;
    }
    if (rest || index.some((each, axis) => each >= shape[axis]!)) return -1;
    return index.reduce((element, each, axis) => element * shape[axis]! + each, 0);
  };
  return { width: Math.min(period, slots), starts, findElement };
}

/** Reads the layout of a matrix that is packed by its diagonals. docs/internals/layouts.md has its terms. */
export function readDiagonals(diagonals: Diagonals, period: number, ciphertexts: number): Layout {
  const { columns, slots, segments, count, baby_steps: babySteps, wraps } = diagonals;
  const [rows, segmentSlots] = [countElements(diagonals.shape) / columns, slots / segments];
  const divides = [rows, segmentSlots, wraps ? segmentSlots / count : 0].every(Number.isInteger);
  const fits = babySteps <= count && count <= segmentSlots && columns <= count * segments;
  verify(Math.min(columns, segments, babySteps) > 0 && divides && fits, "a layout");
  const tileRows = segmentSlots - (wraps ? 0 : count - 1);
  const numbers = Math.ceil(rows / tileRows) * count;
  verify(numbers <= 2 * ciphertexts, "a layout");
  verifyPeriod(period, numbers * slots - 1);
  // A tile of few rows skips some diagonals.
  const isUsed = (number: number): boolean =>
    number % count < columns ||
    number % count > count - Math.min(rows - Math.floor(number / count) * tileRows, tileRows);
  const findElement = (position: number): number => {
    const number = Math.floor(position / slots);
    const diagonal = number % count;
    const meeting = (position + (diagonal % babySteps)) % slots;
    const within = meeting % segmentSlots;
    const column = Math.floor(meeting / segmentSlots) * count + (within % count);
    const rowInTile = modulo(within - diagonal, segmentSlots);
    const row = Math.floor(number / count) * tileRows + rowInTile;
    if (rowInTile >= tileRows || column >= columns || row >= rows) return -1;
    return diagonals.transposed ? column * rows + row : row * columns + column;
  };
  const starts = range(numbers)
    .filter(isUsed)
    .map((number) => number * slots);
  return { width: slots, starts, findElement };
}

function verifyPeriod(period: number, lastPosition: number): void {
  verify(isPowerOfTwo(period) && lastPosition < period, "a layout");
}

/** Returns whether the digits of each axis count all its indices, and dividing a position gives them back. */
function areValid({ shape, first, pieces }: Digits): boolean {
  const counted = shape.map(() => 1);
  for (const { axis, size, stride, step } of pieces.toSorted((a, b) => a.stride - b.stride)) {
    const length = shape[axis] ?? 0;
    if (counted[axis] !== stride || stride >= length || size <= 1 || size > length) return false;
    if (size * step >= LAST_POSITION) return false;
    counted[axis]! *= size;
  }
  let reach = 0;
  for (const { size, step } of pieces.toSorted((a, b) => a.step - b.step)) {
    if (step <= reach) return false;
    reach += (size - 1) * step;
  }
  return counted.every((count, axis) => count >= shape[axis]!) && first >= 0 && first < LAST_POSITION;
}

/**
 * Returns what the indices along an axis add to a position, but only the least and the most within each ciphertext.
 * Those reach all the ciphertexts that the others do.
 */
function listEnds({ shape, pieces }: Digits, axis: number, slots: number): number[] {
  const own = pieces.filter((piece) => piece.axis === axis);
  const ends = new Map<number, [number, number]>();
  for (let index = 0; index < shape[axis]!; index++) {
    const offset = own.reduce((total, { size, stride, step }) => total + (Math.floor(index / stride) % size) * step, 0);
    const [least, most] = ends.get(Math.floor(offset / slots)) ?? [offset, offset];
    ends.set(Math.floor(offset / slots), [Math.min(least, offset), Math.max(most, offset)]);
  }
  return [...new Set([...ends.values()].flat())];
}
