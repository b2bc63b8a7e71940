/**
 * The table that a fitted estimator takes, and the tensors that a client makes of it.
 *
 * There are up to two: the *numbers*, and the *flags*, which are a bit for each number that may be missing and then one
 * for each category. Each cell is encoded by itself, with nothing but its column's type and categories.
 */

import { formatCount, formatList, formatNumber, quote } from "../base/formatting.js";
import { countBits, narrow, roundToFloat } from "../base/numbers.js";
import { range, type Tensor } from "../base/tensors.js";
import { InputError, RowError } from "../errors.js";
import type { Column, Table } from "../format/schema.js";
import type { Cell } from "../types.js";
import { type Frame, openFrame } from "./frames.js";

/** A flag says that its column has this category, or without one that its number is missing. */
interface Flag {
  readonly column: Column;
  readonly category?: Cell;
}

const DECIMAL = /^[+-]?(\d+\.?\d*|\.\d+)(e[+-]?\d+)?$/i;

const OTHER = Symbol("a category that sets no flag");

export const isRead = (column: Column): boolean => column.is_number || column.categories.length > 0;

export const listNumbers = (table: Table): Column[] => table.columns.filter((column) => column.is_number);

export function listFlags(table: Table): Flag[] {
  return [
    ...listNumbers(table).flatMap((column) => (column.fill === null ? [] : [{ column }])),
    ...table.columns.flatMap((column) => column.categories.map((category) => ({ column, category }))),
  ];
}

/** Returns whether the tensor of `encodeTable` with this number is the flags. */
export const holdsFlags = (table: Table, number: number): boolean => number > 0 || !listNumbers(table).length;

/** Returns the numbers and the flags of any number of rows, without the one of which there are none. */
export function encodeTable(table: Table, given: unknown): Tensor[] {
  const cells = selectColumns(table, openFrame(given));
  const rows = countRows(cells);
  for (const [{ name }, own] of cells) {
    // In JavaScript that is more often a misspelt key than a missing value.
    const row = own.indexOf(undefined);
    if (row >= 0) throw new RowError(row, `column ${quote(name)} is undefined`, "Give null for a missing value.");
  }
  const [numbers, flags] = [listNumbers(table), listFlags(table)];
  const exact = new Map(numbers.map((column) => [column, readNumbers(column, cells.get(column)!)]));
  const tensors = [
    tabulate(rows, numbers, (column, row) => encodeNumber(table, column, exact.get(column)![row]!, row)),
  ];
  const found = new Map([...cells].map(([column, own]) => [column, findCategories(column, own)]));
  const isSet = ({ column, category }: Flag, row: number) =>
    category === undefined ? Number.isNaN(exact.get(column)![row]) : found.get(column)![row] === toKey(category);
  tensors.push(tabulate(rows, flags, (flag, row) => Number(isSet(flag, row))));
  return tensors.filter(({ shape }) => shape[1]);
}

/** Says what the caller's table holds, given one element of the tensors that were made of it. */
export function describeCell(table: Table, tensors: ReadonlyMap<number, Tensor>, number: number, element: number) {
  const { shape, data } = tensors.get(number)!;
  const [row, at, value] = [Math.floor(element / shape[1]!), element % shape[1]!, data[element]!];
  const flags = listFlags(table);
  if (holdsFlags(table, number)) {
    const { column, category } = flags[at]!;
    if (category === undefined || category === null) {
      return `column ${quote(column.name)} is ${value ? "missing" : "not missing"}`;
    }
    return `column ${quote(column.name)} ${value ? "holds" : "does not hold"} ${quote(category)}`;
  }
  const column = listNumbers(table)[at]!;
  const flag = flags.findIndex((each) => each.column === column && each.category === undefined);
  const isMissing = flag >= 0 && tensors.get(1)!.data[row * flags.length + flag];
  return `column ${quote(column.name)} ${isMissing ? "is missing, and so stands for" : "holds"} ${formatNumber(value, 9)}`;
}

function tabulate<T>(rows: number, columns: readonly T[], compute: (column: T, row: number) => number): Tensor {
  return {
    shape: [rows, columns.length],
    data: range(rows).flatMap((row) => columns.map((each) => compute(each, row))),
  };
}

/** Returns the cells of each column that is read. Objects always go by name, since they reorder some keys. */
function selectColumns(table: Table, frame: Frame): Map<Column, readonly unknown[]> {
  const wanted = table.columns.filter(isRead);
  const { names } = frame;
  if (!names || !(table.is_named || frame.isKeyed)) {
    if (frame.width !== table.columns.length) {
      throw new InputError(
        `this table has ${formatCount(frame.width, "column")}, but the program takes ${table.columns.length}`,
        `Give ${formatList(table.columns.map((column) => quote(column.name)))} in that order, or name the columns.`,
      );
    }
    return new Map(wanted.map((column) => [column, frame.select(table.columns.indexOf(column))]));
  }
  const absent = wanted.filter((column) => !names.includes(column.name)).map((column) => quote(column.name));
  if (absent.length) {
    const wayOut = "Columns are found by their names, in any order. Give each one that the model reads.";
    throw new InputError(`this table has no column ${formatList(absent, "or")}`, wayOut);
  }
  for (const { name } of wanted) {
    const count = names.filter((each) => each === name).length;
    if (count > 1) throw new InputError(`this table has ${count} columns called ${quote(name)}`, "Keep the right one.");
  }
  return new Map(wanted.map((column) => [column, frame.select(names.indexOf(column.name))]));
}

function countRows(cells: ReadonlyMap<Column, readonly unknown[]>): number {
  const lengths = [...cells].map(([column, own]) => ({ name: quote(column.name), rows: own.length }));
  const first = lengths[0]!;
  const other = lengths.find(({ rows }) => rows !== first.rows);
  if (other) {
    const cause = `the columns differ in their rows: ${first.name} has ${first.rows}, and ${other.name} has ${other.rows}`;
    throw new InputError(cause, "Give each as many.");
  }
  return first.rows;
}

const isMissing = (cell: unknown): boolean => cell === null || Number.isNaN(cell);

/** Returns the cells as floats, with NaN for a missing one. Text may spell a number, as in scikit-learn. */
function readNumbers(column: Column, cells: readonly unknown[]): number[] {
  return cells.map((cell, row) => {
    if (isMissing(cell)) return Number.NaN;
    const isNumeric = ["number", "bigint", "boolean"].includes(typeof cell);
    if (isNumeric || (typeof cell === "string" && DECIMAL.test(cell.trim()))) return Number(cell);
    const finding = `column ${quote(column.name)} holds ${quote(cell)}, which is not a number`;
    throw new RowError(row, finding, "Give a number there.");
  });
}

function encodeNumber(table: Table, column: Column, exact: number, row: number): number {
  const sent = Number.isNaN(exact) ? column.fill : exact;
  if (sent === null) throw missingError(column, row);
  const value = roundToFloat(sent, countBits(table.dtype));
  if (Number.isFinite(value)) return value;
  const fault = Number.isFinite(exact) ? `is too large for ${table.dtype}` : "is not finite";
  throw new RowError(
    row,
    `column ${quote(column.name)} holds ${formatNumber(exact, 9)}, which ${fault}`,
    "Replace it.",
  );
}

/** Returns what a cell compares by. As in Python, `true`, 1 and 1n are one category. */
function toKey(cell: unknown): unknown {
  if (isMissing(cell)) return null;
  const isWhole = typeof cell === "boolean" || typeof cell === "bigint" || Number.isInteger(cell);
  return isWhole ? narrow(BigInt(cell as number)) : cell;
}

/** Returns the key of each cell's category. */
function findCategories(column: Column, cells: readonly unknown[]): unknown[] {
  if (!column.categories.length) return [];
  const keys = new Set(column.categories.map(toKey));
  const spellings = new Map(column.categories.flatMap((each) => listSpellings(each).map((text) => [text, each])));
  return cells.map((cell, row) => {
    if (keys.has(toKey(cell))) return toKey(cell);
    // Were '3' taken as some other category than 3, the result would be wrong without a word.
    const alike = listSpellings(cell).find((text) => spellings.has(text));
    if (column.takes_others && alike === undefined && (cell === null || typeof cell !== "object")) return OTHER;
    if (isMissing(cell)) throw missingError(column, row);
    const categories = column.categories.map((each) => (each === null ? "a missing value" : quote(each)));
    throw new RowError(
      row,
      `column ${quote(column.name)} holds ${quote(cell)}, which is not one of its categories`,
      alike === undefined
        ? `Give ${formatList(categories, "or")}, or fit the model on this one too.`
        : `Convert the column: that category is the ${typeof spellings.get(alike)} ${quote(spellings.get(alike))}.`,
    );
  });
}

/** Returns how JavaScript and Python write a value. Here a whole float cannot be told from an integer. */
function listSpellings(cell: unknown): string[] {
  if (typeof cell === "boolean") return [String(cell), cell ? "True" : "False"];
  if (Number.isInteger(cell)) return [String(cell), `${cell}.0`];
  return isMissing(cell) || typeof cell === "object" ? [] : [String(cell)];
}

function missingError(column: Column, row: number): RowError {
  const finding = `column ${quote(column.name)} is missing, and the model takes no missing value there`;
  return new RowError(row, finding, "Fill it in, or fit a model that does, such as a pipeline with an imputer.");
}
