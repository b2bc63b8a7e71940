/** Matches what a caller gives, by position or by name, to a program's arguments. */

import { escapeUnprintable, formatCount } from "../base/formatting.js";
import { InputError } from "../errors.js";
import { isRecord } from "./frames.js";
import { type Argument, formatArgument, type Program } from "./program.js";

/**
 * Returns the values of the `wanted` arguments by their numbers. One object gives them by name, and then only some if
 * that is allowed. For a program that takes a table, an object is that table.
 */
export function bind(
  program: Program,
  wanted: readonly Argument[],
  values: readonly unknown[],
  allowsSome = false,
): Map<number, unknown> {
  const numbers = wanted.map((each) => each.number);
  const listed = numbers.map((number) => formatArgument(program, number)).join(", ");
  const wayOut = program.description.table
    ? "Give one table with all the columns."
    : `Give ${listed || "none"}: in order, or in one object by their names.`;
  const [named] = values;
  if (values.length !== 1 || !isRecord(named) || program.description.table) {
    if (values.length === numbers.length) return new Map(numbers.map((number, at) => [number, values[at]]));
    const cause = `the program takes ${formatCount(numbers.length, "argument")}, but is given ${values.length}`;
    throw new InputError(cause, wayOut);
  }
  const given = new Map<number, unknown>();
  for (const [name, value] of Object.entries(named)) {
    // `arg0`, `arg1` and so on always go by position.
    const number = /^arg\d{1,9}$/.test(name) ? Number(name.slice(3)) : name ? program.names.indexOf(name) : -1;
    if (!numbers.includes(number) || given.has(number)) {
      const fault = given.has(number) ? "given twice" : "not an argument of this call";
      throw new InputError(`${escapeUnprintable(name)} is ${fault}`, wayOut);
    }
    given.set(number, value);
  }
  const absent = numbers.find((number) => !given.has(number));
  if (absent !== undefined && !(allowsSome && given.size)) {
    throw new InputError(`${formatArgument(program, absent)} is not given`, wayOut);
  }
  return new Map([...given].sort(([a], [b]) => a - b));
}
