/** Numbers, names and lists as a refusal shows them. They are spelled as the Python client spells them. */

import type { Scalar } from "./numbers.js";
import type { Shape } from "./tensors.js";

const MOST_LISTED = 10;
const LONGEST_TEXT = 60;

/** Returns so many significant digits without trailing zeros, as `%g` does. */
export function formatNumber(value: Scalar, digits = 6): string {
  const number = Number(value);
  if (!Number.isFinite(number)) return Number.isNaN(number) ? "nan" : number < 0 ? "-inf" : "inf";
  if (Object.is(number, -0)) return "-0";
  const [mantissa, exponent] = number
    .toExponential(digits - 1)
    .split("e")
    .map(Number) as [number, number];
  if (exponent >= -4 && exponent < digits) return String(Number(number.toPrecision(digits)));
  return `${mantissa}e${exponent < 0 ? "-" : "+"}${String(Math.abs(exponent)).padStart(2, "0")}`;
}

export const formatShape = (shape: Shape): string => `(${shape.join(", ")}${shape.length === 1 ? "," : ""})`;

export const formatIndex = (index: readonly number[]): string => `[${index.join(", ")}]`;

export const formatCount = (count: number, noun: string): string =>
  `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

/** Returns the items as a sentence lists them, with a count in place of all but the first few. */
export function formatList(items: readonly string[], lastWord = "and"): string {
  const shown =
    items.length > MOST_LISTED ? [...items.slice(0, MOST_LISTED), `${items.length - MOST_LISTED} more`] : items;
  return shown.length > 1 ? `${shown.slice(0, -1).join(", ")} ${lastWord} ${shown.at(-1)}` : shown.join();
}

/** Returns text without anything that could steer a terminal or break a line. */
export const escapeUnprintable = (text: string): string =>
  text.replace(/[\p{C}\p{Zl}\p{Zp}]/gu, (each) => `\\u{${each.codePointAt(0)!.toString(16)}}`);

/** Returns a name or a cell, with text in quotes. */
export function quote(value: unknown): string {
  if (typeof value !== "string") return typeof value === "object" && value ? "an object" : String(value);
  return `'${escapeUnprintable(value.length > LONGEST_TEXT ? `${value.slice(0, LONGEST_TEXT)}...` : value)}'`;
}

export const toHex = (bytes: Uint8Array): string =>
  Array.from(bytes, (each) => each.toString(16).padStart(2, "0")).join("");
