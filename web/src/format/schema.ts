/**
 * The JSON of a bundle's description, field by field. Defaults are for what an older format leaves out.
 *
 * Objects are strict: a field that this client does not know could change what a result means, so it is refused.
 */

import * as v from "valibot";
import { DTYPES } from "../base/numbers.js";

const integer = v.pipe(v.number(), v.safeInteger());
const scalar = v.union([v.pipe(v.number(), v.finite()), v.bigint()]);
const float = v.pipe(scalar, v.transform<number | bigint, number>(Number));
const bigInteger = v.pipe(v.union([integer, v.bigint()]), v.transform<number | bigint, bigint>(BigInt));
const integers = v.array(integer);
const shape = v.array(v.pipe(integer, v.minValue(1), v.maxValue(2 ** 31)));
const flag = v.optional(v.boolean(), false);
const category = v.nullable(v.union([v.boolean(), scalar, v.string()]));
const list = <T extends v.GenericSchema>(item: T) => v.optional(v.array(item), []);

/** A named tuple, which JSON holds as a list, becomes an object with these fields. */
function record<T extends v.ObjectEntries>(entries: T) {
  const names = Object.keys(entries);
  const name = (items: unknown[]): unknown => Object.fromEntries(items.map((item, at) => [names[at], item]));
  return v.pipe(v.array(v.unknown()), v.transform(name), v.strictObject(entries));
}

const parameters = v.strictObject({
  scheme: v.picklist(["bgv", "bfv", "ckks"]),
  ring: record({ degree: integer, full: flag }),
  primes: v.array(bigInteger),
  special_primes: v.array(bigInteger),
  plain_modulus: v.optional(bigInteger, 0),
  public_key: flag,
  rounds: flag,
  bootstrapping: v.nullish(
    record({
      period: integer,
      lower: integer,
      gain: float,
      upper: v.array(bigInteger),
      specialPrimes: v.array(bigInteger),
      twice: flag,
      fewKeys: flag,
    }),
  ),
});

const ciphertextType = record({ level: integer, scale: float, degree: v.optional(integer, 1), extended: flag });

const clientSpec = v.strictObject({
  parameters,
  keys: v.array(record({ shift: integer, digitBits: integer, level: integer })),
  inputs: v.array(ciphertextType),
  outputs: v.array(ciphertextType),
});

const digits = v.strictObject({
  shape,
  first: integer,
  pieces: v.array(v.strictObject({ axis: integer, size: integer, stride: integer, step: integer })),
});

const diagonals = v.strictObject({
  shape,
  columns: integer,
  transposed: v.boolean(),
  slots: integer,
  segments: integer,
  count: integer,
  baby_steps: integer,
  wraps: v.boolean(),
});

const packing = v.strictObject({
  ciphertexts: integer,
  index: v.nullish(integer),
  coding: v.optional(v.picklist(["raw", "steps"]), "raw"),
  digits: v.nullish(digits),
  diagonals: v.nullish(diagonals),
  period: v.optional(integer, 0),
});

const code = v.strictObject({
  kind: v.picklist(["thermometer", "one-hot"]),
  base: integer,
  digits: integer,
  lowest: bigInteger,
  float_bits: v.optional(v.picklist([0, 16, 32, 64]), 0),
  unit: v.optional(bigInteger, 0),
});

const spread = record({ view: shape, shape });
const end = v.union([scalar, v.strictObject({ shape, values: integer })]);
const bounds = v.strictTuple([end, end]);
const dtype = v.picklist(DTYPES);

const argument = v.strictObject({
  shape,
  dtype,
  bounds,
  packing: v.nullable(packing),
  batched: v.boolean(),
  headers: list(v.array(v.string())),
  codes: list(v.strictObject({ code, spread: v.nullable(spread), packing })),
});

const result = v.strictObject({ shape, dtype, packing });

const checks = v.strictObject({
  rows: v.optional(integer, 0),
  batched: list(integer),
  extents: list(record({ argument: integer, low: scalar, high: scalar, rms: v.nullish(float) })),
  witnesses: list(record({ kind: v.picklist(["range", "size", "tie"]), limit: float })),
  ceilings: list(record({ result: integer, limit: float })),
  zeros: list(record({ output: integer, slots: integers, limit: float })),
  sampled: list(v.string()),
  omitted: flag,
});

const column = v.strictObject({
  name: v.string(),
  is_number: flag,
  fill: v.optional(v.nullable(float), null),
  categories: list(category),
  takes_others: flag,
});

const table = v.strictObject({
  columns: v.array(column),
  is_named: v.boolean(),
  dtype: v.optional(v.picklist(["float32", "float64"]), "float64"),
  takes_sparse: v.optional(v.boolean(), true),
});

const step = v.picklist([
  "opposite",
  "complement",
  "sigmoid",
  "log_sigmoid",
  "softmax",
  "log_softmax",
  "normalize",
  "votes",
  "one_vs_rest",
  "positive",
  "argmax",
]);

const output = v.strictObject({
  result: integer,
  dtype: v.optional(v.string(), ""),
  shape: v.nullish(integers),
  base: v.optional(float, 0),
  scale: v.optional(float, 1),
  steps: list(step),
  tie: v.optional(float, 0),
  classes: list(category),
  columns: list(v.string()),
  class_names: list(v.string()),
});

export const description = v.strictObject({
  backend: v.string(),
  terms: clientSpec,
  arguments: v.array(argument),
  results: v.array(result),
  returns_tuple: v.boolean(),
  steps: v.array(v.pipe(float, v.gtValue(0))),
  circuit: v.string(),
  whole: list(integer),
  checks: v.optional(checks, {}),
  witnesses: list(result),
  batch_gaps: list(record({ first: integer, last: integer })),
  units: list(record({ result: integer, numerator: float, denominator: float })),
  table: v.nullish(table),
  outputs: list(output),
  takes_any_rows: flag,
  stored: list(integer),
  states: list(v.strictObject({ argument: integer, bounds, calls: integer })),
});

/** The bundle's second part: its `stats`, and the names that are no part of its fingerprint. */
export const notes = v.objectWithRest({ names: list(v.string()) }, v.union([float, v.string()]));

export type Argument = v.InferOutput<typeof argument>;
export type Bounds = v.InferOutput<typeof bounds>;
export type Checks = v.InferOutput<typeof checks>;
export type CiphertextType = v.InferOutput<typeof ciphertextType>;
export type ClientSpec = v.InferOutput<typeof clientSpec>;
export type Code = v.InferOutput<typeof code>;
export type Column = v.InferOutput<typeof column>;
export type Description = v.InferOutput<typeof description>;
export type Diagonals = v.InferOutput<typeof diagonals>;
export type Digits = v.InferOutput<typeof digits>;
export type Output = v.InferOutput<typeof output>;
export type Parameters = v.InferOutput<typeof parameters>;
export type Spread = v.InferOutput<typeof spread>;
export type Step = v.InferOutput<typeof step>;
export type StoredPacking = v.InferOutput<typeof packing>;
export type Table = v.InferOutput<typeof table>;
