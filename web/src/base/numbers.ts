/** Arithmetic that NumPy has and JavaScript lacks: exact 64-bit integers, dtypes, and rounding to even. */

import { f16round } from "@petamoriken/float16";

/** A float or an integer. It is a bigint only where a number would be inexact. The two compare exactly. */
export type Scalar = number | bigint;

export const DTYPES = [
  "bool",
  "int8",
  "int16",
  "int32",
  "int64",
  "uint8",
  "uint16",
  "uint32",
  "uint64",
  "float16",
  "float32",
  "float64",
] as const;

export type Dtype = (typeof DTYPES)[number];

export const isFloat = (dtype: Dtype): boolean => dtype.startsWith("float");

export const countBits = (dtype: Dtype): number => (dtype === "bool" ? 1 : Number(dtype.replace(/\D+/, "")));

export function narrow(integer: bigint): Scalar {
  return Number.isSafeInteger(Number(integer)) ? Number(integer) : integer;
}

export function roundToFloat(value: number, bits: number): number {
  return bits === 16 ? f16round(value) : bits === 32 ? Math.fround(value) : value;
}

/** Rounds to the nearest integer, and a half to the even one. It never gives -0. */
export function roundToEven(value: number): number {
  const rounded = Math.round(value);
  return (rounded - value === 0.5 && rounded % 2 ? rounded - 1 : rounded) + 0;
}

/** Casts a value to a dtype. An integer wraps, as it does in NumPy. */
export function cast(value: Scalar, dtype: Dtype): Scalar {
  const bits = countBits(dtype);
  if (isFloat(dtype)) return roundToFloat(Number(value), bits);
  const integer = BigInt(typeof value === "number" ? roundToEven(value) : value);
  return narrow(dtype.startsWith("int") ? BigInt.asIntN(bits, integer) : BigInt.asUintN(bits, integer));
}

export const clip = (value: Scalar, low: Scalar, high: Scalar): Scalar =>
  value < low ? low : value > high ? high : value;

/** Returns the remainder that has the sign of the divisor. */
export const modulo = (value: number, divisor: number): number => ((value % divisor) + divisor) % divisor;

export const bitLength = (integer: bigint): number => integer.toString(2).length;

export function powerModulo(base: bigint, exponent: bigint, modulus: bigint): bigint {
  let power = 1n;
  for (const bit of exponent.toString(2)) power = (power * power * (bit === "1" ? base : 1n)) % modulus;
  return power;
}

export const isPowerOfTwo = (count: number): boolean => count === 2 ** Math.round(Math.log2(count)) && count > 0;
