/**
 * The checks that travel with a program, so that a client without the weights gets a right result or a refusal.
 *
 * - An *extent* is a limit on an argument, which is tested before it is encrypted.
 * - A *witness* is one more encrypted result, which is small only if the values in between kept to their ranges.
 * - A *ceiling* and *zero slots* show that a result has not wrapped around its modulus.
 */

import { formatList, formatNumber } from "../base/formatting.js";
import type { Scalar } from "../base/numbers.js";
import { chunk, findGreatest, range, sum, type Tensor } from "../base/tensors.js";
import { InputError, RowError } from "../errors.js";
import type { Slots } from "../fhe/packing.js";
import type { Checks } from "../format/schema.js";
import type { Program } from "./program.js";
import { describeCell, holdsFlags } from "./tables.js";

/** Which of the caller's rows one evaluation has. */
export interface Rows {
  /** The rows of a short batch, or else 0. */
  readonly rows: number;
  /** For a model, the numbers of those rows in the caller's whole table. */
  readonly span?: readonly number[] | undefined;
}

/** The checked arguments of one evaluation, by their numbers, each filled up to its full shape. */
export interface Batch extends Rows {
  readonly tensors: ReadonlyMap<number, Tensor>;
}

const MORE_SAMPLES = "Compile again with arguments like these among the samples.";
const UNLIKE = "these arguments are too unlike the samples";
const FINDINGS = {
  range: [
    "these arguments take a function outside the range that it was compiled for",
    `${MORE_SAMPLES} If the program gives that function a domain, widen it. ` +
      "If it divides by a count that may be 0, divide by np.maximum(count, 1).",
  ],
  size: [`${UNLIKE}: a value in between is so large that the result could miss the tolerance`, MORE_SAMPLES],
  tie: [
    "two values that are compared are within the tolerance, and it is not clear which one wins",
    "Compile with a smaller tolerance, or return the values and compare them after decrypting.",
  ],
} as const;

/** Refuses arguments beyond their extents. */
export function checkExtents({ description: { checks, table } }: Program, batch: Batch): void {
  if (checks.omitted) {
    throw new InputError(
      "this program had no room for the checks that a client without the weights needs",
      "Make only local calls in Python, or compile it with a looser tolerance.",
    );
  }
  for (const { argument: number, low, high, rms } of checks.extents) {
    const tensor = batch.tensors.get(number);
    if (!tensor) continue;
    const { data } = tensor;
    const rows = chunk(data, data.length / (checks.batched.includes(number) ? checks.rows : 1));
    const isOutside = (value: Scalar) => value < low || value > high;
    const element = data.findIndex(isOutside);
    if (element >= 0) {
      const held = `, where the program holds from ${formatNumber(low, 3)} to ${formatNumber(high, 3)}`;
      if (table && batch.span) {
        const finding = describeCell(table, batch.tensors, number, element) + (holdsFlags(table, number) ? "" : held);
        const row = batch.span[Math.floor(element / tensor.shape[1]!) % batch.span.length]!;
        throw new RowError(row, `${UNLIKE}: ${finding}`, MORE_SAMPLES);
      }
      const failed = rows.map((row) => row.some(isOutside));
      const cause = `${UNLIKE}: arg${number} holds ${formatNumber(data[element]!)}${held}`;
      throw refuseRows(checks, failed, batch, cause, MORE_SAMPLES);
    }
    if (typeof rms !== "number") continue;
    const sizes = rows.map((row) => Math.sqrt(sum(row.map((each) => Number(each) ** 2)) / row.length));
    const failed = sizes.map((size) => size > rms);
    if (!failed.includes(true)) continue;
    const [found, held] = [findGreatest(sizes), rms].map((each) => formatNumber(each, 3));
    const size = `a root mean square of ${found}, where the program holds ${held}`;
    let finding = `arg${number} has ${size}`;
    if (table && holdsFlags(table, number)) {
      finding = "more values are missing or have a category than in any of them";
    } else if (table) {
      const magnitudes = rows.flatMap((row, at) => row.map((each) => (failed[at] ? Math.abs(Number(each)) : 0)));
      const largest = magnitudes.indexOf(findGreatest(magnitudes));
      finding = `${describeCell(table, batch.tensors, number, largest)}, and the numbers have ${size}`;
    }
    throw refuseRows(checks, failed, batch, `${UNLIKE}: ${finding}`, MORE_SAMPLES);
  }
}

/**
 * Refuses what was decrypted, given all the slots of each ciphertext, the results and the witnesses.
 * No message shows a decrypted number, since its noise tells of the secret key.
 */
export function checkResults(
  checks: Checks,
  vectors: readonly Slots[],
  results: readonly Tensor[],
  witnesses: readonly Tensor[],
  batch: Rows,
): void {
  const exceeds = (value: Scalar, limit: number) => !(value <= limit && value >= -limit);
  const testRows = ({ data }: Tensor, limit: number) =>
    chunk(data, data.length / (checks.rows || 1)).map((row) => row.some((value) => exceeds(value, limit)));
  const hasWrapped = checks.zeros.some(({ output, slots, limit }) =>
    slots.some((slot) => exceeds(vectors[output]![slot]!, limit)),
  );
  // Outside its range a polynomial makes all that follows meaningless, so the first witness to fail is the cause.
  checks.witnesses.forEach(({ kind, limit }, at) => {
    const failed = testRows(witnesses[at]!, limit);
    const [cause, wayOut] = FINDINGS[kind];
    if (failed.includes(true)) throw refuseRows(checks, hasWrapped ? failed.fill(true) : failed, batch, cause, wayOut);
  });
  if (hasWrapped) throw overflowError(batch.span);
  for (const { result, limit } of checks.ceilings) {
    const failed = testRows(results[result]!, limit);
    const cause = `${UNLIKE}: ${batch.span ? "the result" : `out${result}`} is far larger than on any of them`;
    if (failed.includes(true)) throw refuseRows(checks, failed, batch, cause, MORE_SAMPLES);
  }
}

export function overflowError(span: Rows["span"]): InputError {
  const cause = "this result has overflowed: its arguments were too unlike the samples, or the server is at fault";
  return refuseSpan(span, cause, MORE_SAMPLES);
}

/** Returns the refusal of a model's rows, if it is not known which of them is at fault. */
function refuseSpan(span: Rows["span"], cause: string, wayOut: string): InputError {
  if (span?.length === 1) return new RowError(span[0]!, cause, wayOut);
  return new InputError(span ? `among rows ${span[0]} to ${span.at(-1)}, ${cause}` : cause, wayOut);
}

/** Returns a refusal that names its rows, given which rows of the full batch have failed. */
function refuseRows(checks: Checks, failed: boolean[], batch: Rows, cause: string, wayOut: string): InputError {
  const { span } = batch;
  if (failed.length === 1) return refuseSpan(span, cause, wayOut);
  // The rows after a short batch are copies of its own.
  const rows = span ?? range(batch.rows || checks.rows);
  const places = new Set(failed.flatMap((hasFailed, at) => (hasFailed ? [at % rows.length] : [])));
  const numbers = rows.filter((_, at) => places.has(at));
  if (numbers.length === 1 && span) return new RowError(numbers[0]!, cause, wayOut);
  if (numbers.length === rows.length && rows.length > 1) {
    const every = span ? `every row from ${span[0]} to ${span.at(-1)}` : "every row";
    return new InputError(`in ${every}, or in one that has spoilt them all, ${cause}`, wayOut);
  }
  return new InputError(`in row${numbers.length > 1 ? "s" : ""} ${formatList(numbers.map(String))}, ${cause}`, wayOut);
}
