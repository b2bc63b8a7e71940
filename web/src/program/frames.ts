/** Reads the columns of a table in whatever form a caller has it. */

import { formatList, formatShape, quote } from "../base/formatting.js";
import { areEqual, flatten, range, readList } from "../base/tensors.js";
import { InputError } from "../errors.js";
import type { Cell } from "../types.js";

const FORMS = "Give a list of rows, each a list or an object, or an object of columns. One row is an object, or [row].";

/** Rows under a header, as a CSV file has them. Unlike an object, it keeps the order of its columns. */
export class DataFrame {
  constructor(
    readonly columns: readonly string[],
    readonly rows: readonly (readonly Cell[])[],
  ) {
    if (
      !(Array.isArray(columns) && Array.from(columns).every((name) => typeof name === "string") && Array.isArray(rows))
    ) {
      throw new InputError("a DataFrame takes a list of names and a list of rows", "Give each row as a list of cells.");
    }
  }
}

/** A table whose cells are read only when their column is selected. */
export interface Frame {
  /** A list of lists has none. */
  readonly names: readonly string[] | undefined;
  readonly width: number;
  /** Whether it is made of objects, whose order says nothing. */
  readonly isKeyed: boolean;
  select(position: number): readonly unknown[];
}

export function isRecord(given: unknown): given is Record<string, unknown> {
  return Object.prototype.toString.call(given) === "[object Object]" && !(given instanceof DataFrame);
}

export function openFrame(given: unknown): Frame {
  if (given instanceof DataFrame) {
    const rows = Array.from(given.rows, readList);
    if (rows.some((row) => row?.length !== given.columns.length)) throw raggedError();
    const select = (at: number) => rows.map((row) => row![at]);
    return { names: given.columns, width: given.columns.length, isKeyed: false, select };
  }
  if (isRecord(given)) return openColumns(Object.keys(given), (name) => given[name]);
  if (Array.isArray(given) && given.length && Array.from(given).every(isRecord)) {
    const records = given.map((row) => new Map(Object.entries(row)));
    const names = [...new Set(records.flatMap((row) => [...row.keys()]))];
    return openColumns(names, (name) => records.map((row) => row.get(name)));
  }
  const matrix = flatten(given);
  if (!matrix) throw raggedError();
  const [rows, width] = matrix.shape;
  if (rows === undefined) throw new InputError(`the program takes a table, not ${quote(given)}`, FORMS);
  if (width === undefined || matrix.shape.length > 2) {
    const cause = `the program takes a table of rows and columns, not the shape ${formatShape(matrix.shape)}`;
    throw new InputError(cause, FORMS);
  }
  const select = (at: number) => range(rows).map((row) => matrix.data[row * width + at]);
  return { names: undefined, width, isKeyed: false, select };
}

/** Refuses a header that has the names of a known one in another order. Other names may stand between them. */
export function requireColumnOrder(given: unknown, known: readonly (readonly string[])[], name: string): void {
  if (!(given instanceof DataFrame) || known.some((header) => areEqual(header, given.columns))) return;
  // R writes `Net pay` as `Net.pay`, so names are also compared without case and punctuation.
  const spellings = [(text: string) => text, (text: string) => text.replace(/[^\p{L}\p{N}]/gu, "").toLowerCase()];
  for (const header of known) {
    if (spellings.some((spell) => isReordered(given.columns.map(spell), header.map(spell)))) {
      throw new InputError(
        `the columns of ${name} are in another order than in the program`,
        `Columns are read by position. Put them in this order: ${formatList(header.map(quote))}.`,
      );
    }
  }
}

function isReordered(first: readonly string[], second: readonly string[]): boolean {
  const ours = first.filter((name) => name && second.includes(name));
  const theirs = second.filter((name) => name && first.includes(name));
  return !areEqual(ours, theirs) && areEqual(ours.toSorted(), theirs.toSorted());
}

/** A single value stands for a column of one row. */
function openColumns(names: readonly string[], findColumn: (name: string) => unknown): Frame {
  const select = (at: number) => {
    const column = findColumn(names[at]!);
    return Array.from(readList(column) ?? [column]);
  };
  return { names, width: names.length, isKeyed: true, select };
}

function raggedError(): InputError {
  return new InputError("the rows of this table differ in their lengths", "Give each row every column.");
}
