/** Describes a program for whoever builds a form for it. */

import { toHex } from "../base/formatting.js";
import { encodeText } from "../base/frames.js";
import { countBits, roundToFloat } from "../base/numbers.js";
import { hashSha256 } from "../format/envelope.js";
import type { Column, Table } from "../format/schema.js";
import type { ArgumentInfo, ColumnInfo, ProgramInfo } from "../types.js";
import { type Argument, isSecret, type Program } from "./program.js";
import { findBounds } from "./specs.js";
import { isRead, listNumbers } from "./tables.js";

/**
 * Returns what a caller pins a program by. A bundle's own fingerprint leaves out the arguments' names, and by swapping
 * those a server could have a secret given as a public argument. `deploy/page/files.py` computes the same.
 */
export async function computePin({ fingerprint, names, arguments: given }: Program): Promise<string> {
  return toHex(given.every(isSecret) ? fingerprint : await hashSha256(fingerprint, encodeText(names.join("\0"))));
}

/** `called` are the arguments that a call to this server brings, and `canStore` says that it keeps the others. */
export function describeProgram(
  program: Program,
  fingerprint: string,
  called: readonly Argument[],
  canStore: boolean,
): ProgramInfo {
  const { table, outputs, takes_any_rows, returns_tuple } = program.description;
  const describe = (argument: Argument) => describeArgument(program, argument);
  return {
    fingerprint,
    arguments: table ? [] : called.map(describe),
    kept: program.arguments.filter((each) => each.isKept && canStore).map(describe),
    columns: table?.columns.map((column) => describeColumn(program, table, column)) ?? [],
    hasColumnNames: Boolean(table?.is_named),
    takesAnyRows: takes_any_rows,
    returnsSeveral: returns_tuple,
    classNames: outputs[0]?.class_names ?? [],
    stats: program.stats,
  };
}

function describeArgument({ names }: Program, argument: Argument): ArgumentInfo {
  const { number, shape, dtype, headers } = argument;
  return {
    name: names[number] || `arg${number}`,
    number,
    shape,
    dtype,
    isSecret: isSecret(argument),
    isState: Boolean(argument.firstValue),
    header: headers.find((header) => header.length === shape.at(-1)) ?? [],
    findBounds: (element) => findBounds(argument.firstValue ?? argument, element),
  };
}

function describeColumn(program: Program, table: Table, column: Column): ColumnInfo {
  const { name, categories, takes_others, is_number, fill } = column;
  const takesMissingCategory = !categories.length || takes_others || categories.includes(null);
  // A column that is only compared has the whole range of its dtype.
  const widen = (end: number) =>
    Number.isFinite(roundToFloat(2 * end, countBits(table.dtype))) ? end : end * Infinity;
  const ends = is_number && findBounds(program.arguments[0]!, listNumbers(table).indexOf(column));
  return {
    name,
    isRead: isRead(column),
    bounds: ends ? [widen(Number(ends[0])), widen(Number(ends[1]))] : undefined,
    categories: categories.filter((each) => each !== null),
    takesOthers: takes_others,
    mayBeMissing: takesMissingCategory && !(is_number && fill === null),
  };
}
