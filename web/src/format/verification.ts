/** Verifies that the parts of a bundle agree. What passes cannot make the client fail on good input. */

import { isFloat } from "../base/numbers.js";
import { areEqual, broadcastsTo, countElements, findGreatest, findLeast, range, sum } from "../base/tensors.js";
import { verify } from "../errors.js";
import { canWrite } from "../fhe/codes.js";
import { countSlots, MAX_PRIME_BITS } from "../fhe/parameters.js";
import { finishOutput, measureStep, parseDtype } from "../program/outputs.js";
import {
  countBatchRows,
  isSecret,
  listGivenArguments,
  listStates,
  type Program,
  takesShortBatches,
} from "../program/program.js";
import { isRead, listFlags } from "../program/tables.js";
import type { CiphertextType, Output, Table } from "./schema.js";

const MAX_DEGREE = 3; // of a ciphertext
const MOST_ELEMENTS = 2 ** 26; // of all the outputs of one batch
const MOST_OUTPUTS = 1024;
const MOST_STEPS = 16;
const MOST_CALLS = 2 ** 31;

const isIndex = (number: number, list: { length: number }): boolean => number >= 0 && number < list.length;

const areDistinct = (items: readonly unknown[]): boolean => new Set(items).size === items.length;

const areAlike = (items: readonly unknown[]): boolean => new Set(items).size === 1;

export function verifyProgram(program: Program): void {
  for (const step of [verifyBatch, verifySpec, verifyChecks, verifyCodes, verifyKept, verifyModel]) step(program);
}

function verifyBatch(program: Program): void {
  const shapes = [...program.results.map((each) => each.packing), ...program.arguments.filter((each) => each.batched)];
  const lengths = shapes.map(({ shape }) => shape[0]);
  verify(!takesShortBatches(program) || (areAlike(lengths) && lengths[0]), "its batch");
  const rounded = program.spec.parameters.scheme === "ckks" ? program.results.length : 0;
  verify(program.description.steps.length === rounded, "its rounding");
}

function verifySpec({ spec, arguments: given, results, witnesses }: Program): void {
  const { parameters, inputs, outputs } = spec;
  const sent = sum(given.flatMap((each) => each.forms).map((form) => form.inputs.length));
  verify(sent > 0 && sent === inputs.length, "its inputs");
  const received = sum([...results, ...witnesses].map((each) => each.outputs.length));
  verify(received > 0 && received === outputs.length, "its outputs");
  const isSound = ({ level, scale, degree, extended }: CiphertextType, most: number) =>
    isIndex(level, parameters.primes) && scale > 0 && degree > 0 && degree <= most && !extended;
  const areSound = inputs.every((each) => isSound(each, 1)) && outputs.every((each) => isSound(each, MAX_DEGREE));
  verify(areSound, "its levels and scales");
  for (const { shift, digitBits, level } of spec.keys) {
    const fits = shift >= 0 && shift < countSlots(parameters) && digitBits >= 0 && digitBits <= MAX_PRIME_BITS;
    verify(fits && isIndex(level, parameters.primes), "its keys");
  }
}

function verifyChecks(program: Program): void {
  const { checks, whole } = program.description;
  verify(checks.witnesses.length === program.witnesses.length, "its witnesses");
  const [checked, limited] = [checks.extents.map((each) => each.argument), checks.ceilings.map((each) => each.result)];
  for (const number of [...checks.batched, ...checked]) verify(isIndex(number, program.arguments), "its checks");
  for (const number of [...whole, ...limited]) verify(isIndex(number, program.results), "its checks");
  const vector = { length: countSlots(program.spec.parameters) };
  for (const { output, slots } of checks.zeros) {
    verify(isIndex(output, program.spec.outputs) && slots.every((slot) => isIndex(slot, vector)), "its zeros");
  }
  const tensors = [
    ...[...program.results, ...program.witnesses].map((each) => each.packing),
    ...checks.batched.map((number) => program.arguments[number]!),
  ];
  verify(checks.rows ? tensors.every(({ shape }) => shape[0] === checks.rows) : !checks.batched.length, "its rows");
}

function verifyCodes({ arguments: given, description }: Program): void {
  const isInt64 = (number: bigint) => BigInt.asIntN(64, number) === number;
  for (const { shape, dtype, lows, highs, forms } of given) {
    for (const { code, spread } of forms) {
      if (!code) continue;
      verify(code.base > 1 && code.digits > 0 && code.digits <= 64 && isInt64(code.lowest), "a code");
      verify(code.unit >= 0 && isInt64(code.unit) && (code.float_bits || !isFloat(dtype)), "a code");
      verify(canWrite(code, findLeast(lows.data)) && canWrite(code, findGreatest(highs.data)), "a code");
      const { view, shape: full } = spread ?? { view: shape, shape };
      verify(countElements(view) === countElements(shape) && broadcastsTo(view, full), "a code");
    }
  }
  for (const { result, numerator, denominator } of description.units) {
    const isSound = [numerator, denominator].every((each) => each >= 1 && each < 2 ** 63);
    verify(description.whole.includes(result) && isSound, "its units");
  }
}

function verifyKept(program: Program): void {
  const { stored, states, takes_any_rows, outputs } = program.description;
  const kept = [...stored, ...states.map((each) => each.argument)];
  const areSecret = kept.every((number) => program.arguments[number] && isSecret(program.arguments[number]));
  verify(areDistinct(kept) && areSecret && !(kept.length && takes_any_rows), "the arguments that it keeps");
  const isSorted = listStates(program).every(({ number }, at) => number === states[at]!.argument);
  verify(isSorted && states.length <= program.results.length, "its states");
  verify(!states.length || !(takesShortBatches(program) || outputs.length), "its states");
  for (const { calls } of states) verify(calls >= 1 && calls <= MOST_CALLS, "its states");
  listStates(program).forEach(({ forms: [form, ...others] }, at) => {
    const result = program.results[at]!;
    const [before, after] = [form!.packing, result.packing];
    const isSame =
      areEqual(before.shape, after.shape) &&
      before.ciphertexts === after.ciphertexts &&
      range(before.ciphertexts).every((number) => areEqual(before.listElements(number), after.listElements(number)));
    verify(isSame && !form!.code && !others.length, "a state's layout");
    const inputs = form!.inputs.map((number) => program.spec.inputs[number]);
    const outputs = result.outputs.map((number) => program.spec.outputs[number]);
    verify(JSON.stringify(inputs) === JSON.stringify(outputs), "a state's level and scale");
  });
}

function verifyModel(program: Program): void {
  const { names, arguments: given, description } = program;
  const hasAll = !names.length || names.length === listGivenArguments(program).length;
  verify(hasAll && areDistinct(names.filter(Boolean)), "its names");
  if (description.table) verifyTable(description.table, program);
  verify(!description.takes_any_rows || given[0]!.shape.length, "its rows");
  if (countBatchRows(program)) {
    const lengths = [...program.results.map((each) => each.packing), ...given].map(({ shape }) => shape[0]);
    verify(
      areAlike(lengths) && areAlike(given.map((each) => each.batched)) && !description.batch_gaps.length,
      "its rows",
    );
  }
  verify(description.outputs.length <= MOST_OUTPUTS, "its outputs");
  for (const output of description.outputs) verifyOutput(output, program, MOST_ELEMENTS / description.outputs.length);
}

function verifyTable(table: Table, { arguments: given }: Program): void {
  const numbers = table.columns.filter((column) => column.is_number).length;
  const widths = [numbers, listFlags(table).length].filter(Boolean);
  const fits = given.every((each, at) => areEqual(each.shape, [given[0]!.shape[0], widths[at]]) && isSecret(each));
  verify(given.length === widths.length && fits && (!numbers || isFloat(given[0]!.dtype)), "its table");
  verify(areDistinct(table.columns.filter(isRead).map((column) => column.name)), "its columns");
}

/** Finishes zeros, once each step is found to make at most `most` elements. */
function verifyOutput(output: Output, program: Program, most: number): void {
  const result = program.results[output.result];
  verify(result, "its outputs");
  verify(!output.dtype || output.classes.length || parseDtype(output.dtype), "an output's dtype");
  verify(countElements(result.packing.shape) <= most, "an output's size");
  verify(output.base >= 0 && output.base < 2 ** 63 && output.steps.length <= MOST_STEPS, "an output");
  // A model's batches are joined before they are finished, so a step that only works for one row will not do.
  const [rows, ...rest] = result.packing.shape;
  const shape = countBatchRows(program) ? [Math.max(rows!, 2), ...rest] : result.packing.shape;
  let scores = output.base ? shape.slice(0, -1) : shape;
  for (const step of output.steps) {
    verify(2 * countElements(scores) <= most, "an output's size");
    scores = measureStep(step, scores);
  }
  const finished = finishOutput(output, { shape, data: new Array(countElements(shape)).fill(0) }, result.dtype);
  verify(!countBatchRows(program) || finished.shape[0] === shape[0], "an output's rows");
  const fits = (names: readonly string[]) => !names.length || areEqual(finished.shape.slice(1), [names.length]);
  verify(fits(output.columns), "an output's columns");
  verify(fits(output.class_names), "an output's classes");
}
