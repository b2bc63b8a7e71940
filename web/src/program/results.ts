/** Takes decrypted slots to what the caller gets: it selects, checks, rounds and casts them. */

import { cast, roundToEven } from "../base/numbers.js";
import { chunk, joinRows, nest, sliceRows, type Tensor } from "../base/tensors.js";
import type { Slots } from "../fhe/packing.js";
import { multiply } from "../fhe/parameters.js";
import type { Cell, Value } from "../types.js";
import { checkResults, overflowError, type Rows } from "./checks.js";
import { convert, finishOutput } from "./outputs.js";
import { listStates, type Program, type Result } from "./program.js";

/** Returns the results of one batch, given the slots of all its outputs. */
export function readResults(program: Program, vectors: readonly Slots[], batch: Rows): Tensor[] {
  const results = program.results.map((each) => unpack(each, vectors));
  const witnesses = program.witnesses.map((each) => unpack(each, vectors));
  checkResults(program.description.checks, vectors, results, witnesses, batch);
  refuseOverflow(program, program.results, vectors, batch.span);
  const rounded = results.map((tensor, number) => roundResult(program, number, tensor));
  return batch.rows ? rounded.map((tensor) => sliceRows(tensor, 0, batch.rows)) : rounded;
}

/** Returns what the caller gets, given the results of each batch. */
export function finishResults(program: Program, batches: readonly (readonly Tensor[])[]): Value {
  const { outputs, returns_tuple } = program.description;
  const results = program.results.map((_, number) => joinRows(batches.map((each) => each[number]!)));
  const finished = outputs.length
    ? outputs.map((output) => {
        const tensor = finishOutput(output, results[output.result]!, program.results[output.result]!.dtype);
        return output.columns.length ? nameColumns(tensor, output.columns) : nest(tensor);
      })
    : results.map((tensor, number) => present(tensor, program.results[number]!));
  return returns_tuple ? finished : finished[0]!;
}

/** Returns the State, or a list if there are several. They are the program's first results. */
export function readStates(program: Program, vectors: readonly Slots[]): Value {
  const results = program.results.slice(0, listStates(program).length);
  refuseOverflow(program, results, vectors, undefined);
  const states = results.map((each, number) => present(roundResult(program, number, unpack(each, vectors)), each));
  return states.length > 1 ? states : states[0]!;
}

function unpack({ packing, outputs }: Result, vectors: readonly Slots[]): Tensor {
  return packing.unpack(outputs.map((output) => vectors[output]!));
}

/** Refuses a CKKS result in which a coefficient has wrapped: some slot is then off by the whole modulus. */
function refuseOverflow({ spec }: Program, results: readonly Result[], vectors: readonly Slots[], span: Rows["span"]) {
  if (spec.parameters.scheme !== "ckks") return;
  for (const output of results.flatMap((each) => each.outputs)) {
    const { level, scale } = spec.outputs[output]!;
    const modulus = Number(multiply(spec.parameters.primes.slice(0, level + 1)));
    const fits = (size: number) => Number.isFinite(size) && size <= modulus;
    if (!vectors[output]!.every((value) => fits(2 * Math.abs(Number(value)) * scale))) throw overflowError(span);
  }
}

/** Rounds a CKKS result, whose noise tells of the secret key, and casts any result to its dtype. */
function roundResult({ description, results }: Program, number: number, { shape, data }: Tensor): Tensor {
  const step = description.steps[number];
  const unit = description.units.find(({ result }) => result === number);
  let values = step ? data.map((each) => roundToEven(Number(each) / step) * step) : data;
  if (description.whole.includes(number)) values = values.map((each) => roundToEven(Number(each)));
  if (unit) values = values.map((each) => (Number(each) * unit.numerator) / unit.denominator);
  return { shape, data: values.map((each) => cast(each, results[number]!.dtype)) };
}

function present({ shape, data }: Tensor, { dtype }: Result): Value {
  return nest({ shape, data: data.map((each) => convert(each, dtype)) });
}

/** Returns an object for each row, where Python gives a data frame. */
function nameColumns({ data }: Tensor<Cell>, columns: readonly string[]): Value {
  return chunk(data, columns.length).map((row) => Object.fromEntries(row.map((cell, at) => [columns[at], cell])));
}
