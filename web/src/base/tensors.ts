/** Tensors, as a shape and a flat list in row-major order. */

import type { Scalar } from "./numbers.js";

export type Shape = readonly number[];

export interface Tensor<T = Scalar> {
  readonly shape: Shape;
  readonly data: readonly T[];
}

export type Nested<T> = T | Nested<T>[];

export const range = (count: number, start = 0): number[] => Array.from({ length: count }, (_, at) => start + at);

export const sum = (values: readonly number[]): number => values.reduce((total, each) => total + each, 0);

export const countElements = (shape: Shape): number => shape.reduce((size, each) => size * each, 1);

export const areEqual = (first: readonly unknown[], second: readonly unknown[]): boolean =>
  first.length === second.length && first.every((each, at) => each === second[at]);

export const findLeast = <T extends Scalar>(values: readonly T[]): T => values.reduce((a, b) => (b < a ? b : a));

export const findGreatest = <T extends Scalar>(values: readonly T[]): T => values.reduce((a, b) => (b > a ? b : a));

/** Returns the index along each axis of the element with this row-major number. */
export function unravel(element: number, shape: Shape): number[] {
  const index = shape.map(() => 0);
  for (let axis = shape.length - 1, rest = element; axis >= 0; rest = Math.floor(rest / shape[axis--]!)) {
    index[axis] = rest % shape[axis]!;
  }
  return index;
}

export function broadcastsTo(shape: Shape, full: Shape): boolean {
  return shape.length <= full.length && shape.every((size, at) => size === 1 || size === full.at(at - shape.length));
}

/** Returns the number of the element of `shape` that a broadcast to `full` puts in the place of this one. */
export function findBroadcastSource(element: number, shape: Shape, full: Shape): number {
  if (!shape.length) return 0;
  const index = unravel(element, full).slice(-shape.length);
  return shape.reduce((source, size, axis) => source * size + (index[axis]! % size), 0);
}

export function chunk<T>(values: readonly T[], size: number): T[][] {
  return range(Math.ceil(values.length / size)).map((at) => values.slice(at * size, (at + 1) * size));
}

export function sliceRows<T>({ shape, data }: Tensor<T>, start: number, stop: number): Tensor<T> {
  const width = countElements(shape.slice(1));
  return { shape: [stop - start, ...shape.slice(1)], data: data.slice(start * width, stop * width) };
}

export function joinRows<T>(tensors: readonly Tensor<T>[]): Tensor<T> {
  if (tensors.length === 1) return tensors[0]!;
  const rows = sum(tensors.map((each) => each.shape[0]!));
  return { shape: [rows, ...tensors[0]!.shape.slice(1)], data: tensors.flatMap((each) => each.data) };
}

export function nest<T>({ shape, data }: Tensor<T>): Nested<T> {
  return shape.reduceRight<readonly Nested<T>[]>((items, size) => chunk(items, size), data)[0]!;
}

/** Returns the elements of an array or a typed array, or undefined for anything else. */
export function readList(given: unknown): readonly unknown[] | undefined {
  if (Array.isArray(given)) return given;
  return ArrayBuffer.isView(given) && "length" in given ? Array.from(given as Float64Array) : undefined;
}

/** Returns the tensor in nested lists, or undefined if they differ in their lengths. */
export function flatten(given: unknown): Tensor<unknown> | undefined {
  const shape: number[] = [];
  for (let data = [given]; ; ) {
    const lists = data.map(readList);
    const length = lists[0]?.length;
    if (lists.some((list) => list?.length !== length)) return undefined;
    if (length === undefined) return { shape, data };
    shape.push(length);
    // A hole in a sparse array must stay an element, which `flat` would drop.
    data = range(data.length * length).map((at) => lists[Math.floor(at / length)]![at % length]);
  }
}
