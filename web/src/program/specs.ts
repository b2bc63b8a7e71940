/** What a program's arguments are, and the checks that hold actual values to it. */

import { formatIndex, formatNumber, formatShape, quote } from "../base/formatting.js";
import { clip, countBits, type Dtype, isFloat, narrow, roundToFloat, type Scalar } from "../base/numbers.js";
import {
  areEqual,
  countElements,
  findBroadcastSource,
  findGreatest,
  findLeast,
  flatten,
  range,
  type Shape,
  type Tensor,
  unravel,
} from "../base/tensors.js";
import { InputError } from "../errors.js";
import { DataFrame } from "./frames.js";

export interface Spec {
  readonly shape: Shape;
  readonly dtype: Dtype;
  /** The bounds, which broadcast to the shape. */
  readonly lows: Tensor;
  readonly highs: Tensor;
}

export type Range = readonly [low: Scalar, high: Scalar];

/** Returns the bounds of an element. Beyond the spec's own rows, a row has those of its place in a batch. */
export function findBounds({ shape, lows, highs }: Spec, element: number): Range {
  return [
    lows.data[findBroadcastSource(element, lows.shape, shape)]!,
    highs.data[findBroadcastSource(element, highs.shape, shape)]!,
  ];
}

/** Returns whether every element has a value within its bounds. */
export function areBoundsInOrder(spec: Spec): boolean {
  const { lows, highs } = spec;
  const axes = Math.max(lows.shape.length, highs.shape.length);
  const shape = range(axes).map((at) => Math.max(lows.shape.at(at - axes) ?? 1, highs.shape.at(at - axes) ?? 1));
  for (let element = countElements(shape); element--; ) {
    const [low, high] = findBounds({ ...spec, shape }, element);
    if (low > high) return false;
  }
  return true;
}

/** Returns the least and the greatest value of an element. A bound such as 0.1 admits its own rounding to float32. */
export function findAcceptedRange(spec: Spec, element: number): Range {
  const [low, high] = findBounds(spec, element);
  if (!isFloat(spec.dtype)) return [low, high];
  const [least, most] = [low, high].map((end) => roundToFloat(Number(end), countBits(spec.dtype))) as [number, number];
  if (!(Number.isFinite(least) && Number.isFinite(most))) return [low, high];
  return [Math.min(Number(low), least), Math.max(Number(high), most)];
}

/** Returns the number of the first element that is outside its range, or -1. */
export function findOutside(spec: Spec, { data }: Tensor): number {
  const shared = hasElementBounds(spec) ? undefined : findAcceptedRange(spec, 0);
  return data.findIndex((value, element) => {
    const [low, high] = shared ?? findAcceptedRange(spec, element);
    return !(value >= low && value <= high);
  });
}

export const formatRange = ([low, high]: Range): string => `${formatNumber(low)} to ${formatNumber(high)}`;

/** Returns nested lists as a tensor of any shape, once their elements are found to suit the spec's dtype. */
export function readTensor(name: string, given: unknown, spec: Spec): Tensor {
  const cells = flatten(given instanceof DataFrame ? given.rows : given);
  if (!cells) {
    const wayOut = `Pass an array of shape ${formatShape(spec.shape)}.`;
    throw new InputError(`${name} is not an array: its lists differ in their lengths`, wayOut);
  }
  const takesFloats = isFloat(spec.dtype);
  const data = cells.data.map((cell): Scalar => {
    if (typeof cell === "bigint") return takesFloats ? Number(cell) : narrow(cell);
    if (typeof cell === "boolean" || (typeof cell === "number" && (takesFloats || Number.isSafeInteger(cell)))) {
      return Number(cell);
    }
    throw new InputError(
      `${name} holds ${quote(cell)}, but the program takes ${spec.dtype}`,
      takesFloats ? "Give numbers." : "Give whole numbers, and a bigint for one of 2^53 or more.",
    );
  });
  return { shape: cells.shape, data };
}

/** Refuses a tensor whose shape or range is not the spec's. */
export function checkTensor(name: string, tensor: Tensor, spec: Spec, shape = spec.shape): void {
  if (!areEqual(tensor.shape, shape)) {
    throw new InputError(
      `${name} has shape ${formatShape(tensor.shape)}, but the program takes ${formatShape(shape)}`,
      "Reshape it, or compile the program for its shape.",
    );
  }
  if (!tensor.data.every((each) => Number.isFinite(Number(each)))) {
    throw new InputError(`${name} holds NaN or infinity`, "Replace those elements: only finite numbers are encrypted.");
  }
  const element = findOutside(spec, tensor);
  if (element < 0) return;
  const accepted = findAcceptedRange(spec, element);
  const outside = `outside the range ${formatRange(accepted)} that the program takes`;
  const least = findLeast(tensor.data);
  const extreme = least < accepted[0] || least > accepted[1] ? least : findGreatest(tensor.data);
  const finding = hasElementBounds(spec)
    ? `${formatNumber(tensor.data[element]!, 9)} at ${formatIndex(unravel(element, shape))}, ${outside} there`
    : `${formatNumber(extreme, 9)}, ${outside}`;
  throw new InputError(`${name} holds ${finding}`, "Clip it, or compile with wider bounds.");
}

/** Fills a short batch up with copies of its rows, each clipped to the bounds of the row that it stands for. */
export function padRows({ data }: Tensor, spec: Spec): Tensor {
  const copy = (element: number): Scalar => {
    const value = data[element % data.length]!;
    return element >= data.length && hasElementBounds(spec) ? clip(value, ...findBounds(spec, element)) : value;
  };
  return { shape: spec.shape, data: range(countElements(spec.shape)).map(copy) };
}

const hasElementBounds = ({ lows, highs }: Spec): boolean => lows.shape.length + highs.shape.length > 0;
