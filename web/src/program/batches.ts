/**
 * Takes a call's arguments to the batches that the circuit runs, and those to the slots of its inputs.
 *
 * A model takes any number of rows, which are dealt into batches. Any other program has one batch, which may be short.
 */

import { formatCount, formatIndex, formatNumber, formatShape } from "../base/formatting.js";
import { areEqual, range, sliceRows, type Tensor, unravel } from "../base/tensors.js";
import { InputError, RowError } from "../errors.js";
import { encode } from "../fhe/codes.js";
import type { Slots } from "../fhe/packing.js";
import { type Batch, checkExtents } from "./checks.js";
import { requireColumnOrder } from "./frames.js";
import { countBatchRows, type Program, takesShortBatches } from "./program.js";
import { checkTensor, findAcceptedRange, findOutside, formatRange, padRows, readTensor } from "./specs.js";
import { describeCell, encodeTable, holdsFlags } from "./tables.js";

type Tensors = ReadonlyMap<number, Tensor>;

/** Returns the batches of some arguments, by their numbers. All are checked, so that none is refused halfway. */
export function checkBatches(program: Program, given: ReadonlyMap<number, unknown>): Batch[] {
  const { table } = program.description;
  for (const [number, value] of given) requireColumnOrder(value, program.arguments[number]!.headers, `arg${number}`);
  const tensors = new Map(
    table
      ? encodeTable(table, given.get(0)).entries()
      : [...given].map(([number, value]) => [number, readTensor(`arg${number}`, value, program.arguments[number]!)]),
  );
  for (const [number, tensor] of tensors) {
    const { firstValue } = program.arguments[number]!;
    if (firstValue) checkTensor(`arg${number}`, tensor, firstValue);
  }
  const batches = table || countBatchRows(program) ? splitRows(program, tensors) : [fill(program, tensors)];
  for (const batch of batches) checkExtents(program, batch);
  return batches;
}

/** Yields the number and the slots of each input that a batch fills. Only one is in memory at a time. */
export function* packBatch(program: Program, batch: Batch): Generator<[input: number, slots: Slots]> {
  for (const [number, tensor] of batch.tensors) {
    for (const { code, spread, packing, inputs } of program.arguments[number]!.forms) {
      const lookup = code ? encode(code, spread, tensor) : (element: number) => tensor.data[element]!;
      for (const [at, input] of inputs.entries()) yield [input, packing.pack(lookup, at)];
    }
  }
}

function splitRows(program: Program, tensors: Tensors): Batch[] {
  const [count, size] = [countRows(program, tensors), program.arguments[0]!.shape[0]!];
  if (count !== size && !countBatchRows(program) && !(count < size && takesShortBatches(program))) {
    throw new InputError(
      `this table has ${formatCount(count, "row")}, but the program takes ${size}`,
      "Its rows are not shown to be independent, so give just as many, or compile it for one row.",
    );
  }
  for (const number of tensors.keys()) requireRange(program, tensors, number);
  return range(Math.ceil(count / size)).map((at) => {
    const [start, stop] = [at * size, Math.min((at + 1) * size, count)];
    const own = new Map([...tensors].map(([number, tensor]) => [number, sliceRows(tensor, start, stop)]));
    return { ...fill(program, own), span: range(stop - start, start) };
  });
}

function countRows(program: Program, tensors: Tensors): number {
  for (const [number, { shape }] of tensors) {
    const row = program.arguments[number]!.shape.slice(1);
    if (!shape.length || !areEqual(shape.slice(1), row)) {
      throw new InputError(
        `arg${number} has shape ${formatShape(shape)}, but the program takes (${["rows", ...row].join(", ")})`,
        areEqual(shape, row)
          ? "Give it a first axis that counts the rows, as [x] does for one."
          : "Reshape it, or compile the program for its shape.",
      );
    }
  }
  const count = requireOneLength(tensors, "the arguments differ in their rows");
  if (!count) throw new InputError("there are no rows here", "Give at least one.");
  return count;
}

/** Refuses an element outside its bounds, in the caller's terms. */
function requireRange(program: Program, tensors: Tensors, number: number): void {
  const [tensor, spec, { table }] = [tensors.get(number)!, program.arguments[number]!, program.description];
  const element = findOutside(spec, tensor);
  if (element < 0) return;
  const [row, ...index] = unravel(element, tensor.shape) as [number, ...number[]];
  const finding = table
    ? describeCell(table, tensors, number, element)
    : `arg${number} holds ${formatNumber(tensor.data[element]!, 9)}${index.length ? ` at ${formatIndex(index)}` : ""}`;
  if (table && holdsFlags(table, number)) {
    throw new RowError(row, `${finding}, which the program was not compiled for`, "Compile with such a sample.");
  }
  throw new RowError(
    row,
    `${finding}, outside the range ${formatRange(findAcceptedRange(spec, element))} that the program takes`,
    "Clip it, or compile with samples or bounds that cover it.",
  );
}

/** Checks the tensors of one evaluation, and fills a short batch up. */
function fill(program: Program, given: Tensors): Batch {
  const tensors = new Map<number, Tensor>();
  for (const [number, tensor] of given) {
    const [spec, rows] = [program.arguments[number]!, tensor.shape[0] ?? 0];
    const isShort = spec.batched && rows > 0 && rows < spec.shape[0]!;
    if (isShort) requireRows(program, number, tensor);
    checkTensor(`arg${number}`, tensor, spec, isShort ? [rows, ...spec.shape.slice(1)] : spec.shape);
    tensors.set(number, isShort ? padRows(tensor, spec) : tensor);
  }
  const batched = new Map([...given].filter(([number]) => program.arguments[number]!.batched));
  const rows = requireOneLength(batched, "the arguments of one batch differ in their rows");
  return { tensors, rows: rows === program.results[0]!.packing.shape[0] ? 0 : rows };
}

/** Refuses a short batch of a length for which the compiler has not shown the program right. */
function requireRows(program: Program, number: number, { shape }: Tensor): void {
  const gap = program.description.batch_gaps.find(({ first, last }) => first <= shape[0]! && shape[0]! <= last);
  if (!gap) return;
  const counts = gap.first === gap.last ? formatCount(gap.first, "row") : `${gap.first} to ${gap.last} rows`;
  throw new InputError(
    `arg${number} has shape ${formatShape(shape)}, and the program is not shown to give the function's own result ` +
      `for ${counts}`,
    "Compile the program for this shape. If its rows are independent, fill the batch up to " +
      `${program.arguments[number]!.shape[0]}.`,
  );
}

/** Returns the rows that all these tensors must have, or 0 if there is no tensor. */
function requireOneLength(tensors: Tensors, fault: string): number {
  const lengths = [...tensors.values()].map(({ shape }) => shape[0]!);
  if (new Set(lengths).size > 1) {
    const listed = [...tensors.keys()].map((number, at) => `arg${number} has ${lengths[at]}`);
    throw new InputError(`${fault}: ${listed.join(", ")}`, "Give each as many.");
  }
  return lengths[0] ?? 0;
}
