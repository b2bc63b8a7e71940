/** How a client finishes a model: from the scores that it has decrypted to probabilities and labels. */

import { cast, DTYPES, type Dtype, isFloat, type Scalar } from "../base/numbers.js";
import { chunk, countElements, findGreatest, range, type Shape, sum, type Tensor } from "../base/tensors.js";
import { verify } from "../errors.js";
import type { Output, Step } from "../format/schema.js";
import type { Cell } from "../types.js";

const SMALLEST_NORMAL = 2 ** -1022;
const KINDS: Readonly<Record<string, string>> = { i: "int", u: "uint", f: "float" };

/** Each takes the scores along the last axis. Those within `tie` count as equal, so noise breaks no exact tie. */
const STEPS: Record<Step, (scores: number[], tie: number) => number[]> = {
  opposite: (scores) => [...scores.map((each) => -each), ...scores],
  complement: (shares) => [...shares.map((each) => 1 - each), ...shares].map((each) => Math.min(Math.max(each, 0), 1)),
  sigmoid: (scores) => scores.map((each) => Math.exp(logSigmoid(each))),
  log_sigmoid: (scores) => scores.map(logSigmoid),
  softmax: (scores) => logSoftmax(scores).map(Math.exp),
  log_softmax: logSoftmax,
  normalize,
  votes: countVotes,
  one_vs_rest: rankClasses,
  positive: (scores, tie) => scores.map((each) => Number(each > tie)),
  argmax(scores, tie) {
    const least = findGreatest(scores) - tie;
    return [scores.findIndex((each) => each >= least)];
  },
};

const STEP_DTYPES: Partial<Record<Step, Dtype>> = { positive: "bool", argmax: "int64", votes: "int64" };

/** Returns the output, for as many rows as its result has. */
export function finishOutput(output: Output, result: Tensor, given: Dtype): Tensor<Cell> {
  let [{ shape, data }, dtype] = [result, given];
  const mapRows = (apply: (row: number[]) => number[]) => chunk(data.map(Number), shape.at(-1) ?? 1).flatMap(apply);
  if (output.base) {
    data = mapRows((digits) => [sum(digits.map((digit, at) => digit * output.base ** at))]);
    [shape, dtype] = [shape.slice(0, -1), "float64"];
  }
  if (output.scale !== 1) {
    dtype = isFloat(dtype) ? dtype : "float64";
    data = data.map((each) => cast(Number(each) * output.scale, dtype));
  }
  for (const step of output.steps) {
    data = mapRows((scores) => STEPS[step](scores, output.tie));
    [shape, dtype] = [measureStep(step, shape), STEP_DTYPES[step] ?? "float64"];
  }
  shape = output.shape ? [shape[0]!, ...output.shape] : shape;
  verify(countElements(shape) === data.length, "an output's shape");
  const { classes } = output;
  if (classes.length) {
    return {
      shape,
      data: data.map((at) => classes[Math.min(Math.max(Math.trunc(Number(at)), 0), classes.length - 1)]!),
    };
  }
  const wanted = parseDtype(output.dtype) ?? (isFloat(given) && isFloat(dtype) ? given : dtype);
  return { shape, data: data.map((each) => convert(each, wanted)) };
}

/** Returns the shape that a step leaves. */
export function measureStep(step: Step, shape: Shape): Shape {
  if (step === "positive" || step.endsWith("sigmoid")) return shape;
  const [rest, last] = [shape.slice(0, -1), shape.at(-1) ?? 1];
  if (step === "argmax") return rest;
  if (step === "opposite" || step === "complement") return [...rest, 2 * last];
  if (step !== "votes" && step !== "one_vs_rest") return shape;
  const classes = countClasses(last);
  verify(classes * (classes - 1) === 2 * last, "an output's votes");
  return [...rest, classes];
}

/** Reads a dtype by its name, or as NumPy abbreviates it: `<f4`. */
export function parseDtype(text: string): Dtype | undefined {
  const [, kind, bytes] = /^[<|]([biuf])([1248])$/.exec(text) ?? [];
  const name = !kind ? text : kind === "b" ? "bool" : `${KINDS[kind]}${8 * Number(bytes)}`;
  return DTYPES.find((dtype) => dtype === name);
}

/** Converts as NumPy's `astype` does. */
export function convert(value: Scalar, dtype: Dtype): Cell {
  if (dtype === "bool") return Boolean(value);
  return cast(typeof value === "number" && !isFloat(dtype) ? Math.trunc(value) : value, dtype);
}

function logSigmoid(score: number): number {
  return Math.min(score, 0) - Math.log1p(Math.exp(-Math.abs(score)));
}

function logSoftmax(scores: number[]): number[] {
  const largest = findGreatest(scores);
  const total = Math.log(sum(scores.map((each) => Math.exp(each - largest))));
  return scores.map((each) => each - largest - total);
}

/** Makes probabilities add up to 1 again, after noise and rounding. */
function normalize(noisy: number[]): number[] {
  const shares = noisy.map((each) => Math.max(each, 0));
  const total = Math.max(sum(shares), SMALLEST_NORMAL);
  return shares.map((each) => each / total);
}

function countClasses(pairs: number): number {
  return Math.floor((1 + Math.sqrt(1 + 8 * pairs)) / 2);
}

/** Adds up what `share` gives each class, from the score of each pair of classes in libsvm's order. */
function sumByClass(scores: number[], share: (score: number) => [first: number, second: number]): number[] {
  const totals = range(countClasses(scores.length)).fill(0);
  let pair = 0;
  for (let first = 0; first < totals.length; first++) {
    for (let second = first + 1; second < totals.length; second++) {
      const shares = share(scores[pair++]!);
      totals[first]! += shares[0];
      totals[second]! += shares[1];
    }
  }
  return totals;
}

/** Returns how many pairs each class wins. A positive score is a win for the pair's first class. */
function countVotes(scores: number[]): number[] {
  return sumByClass(scores, (score) => (score > 0 ? [1, 0] : [0, 1]));
}

/** Returns the votes, with each class's total score as a fraction that breaks their ties. */
function rankClasses(scores: number[]): number[] {
  const totals = sumByClass(scores, (score) => [score, -score]);
  return countVotes(scores).map((votes, at) => votes + totals[at]! / (3 * (Math.abs(totals[at]!) + 1)));
}
