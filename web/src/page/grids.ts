/**
 * Finds the header and the rows in the text of a CSV file. Its cells stay text.
 *
 * The text is parsed with each separator, and the reading that best suits what the program takes is chosen.
 */

import Papa from "papaparse";
import { formatCount } from "../base/formatting.js";
import { areEqual, findGreatest, range } from "../base/tensors.js";
import { encodingError, isName, isNumber, normalize, ReadingError } from "./cells.js";

export interface Row {
  readonly line: number;
  readonly cells: readonly string[];
}

/** A rectangle with at least one row. Any titles above the header are left out. */
export interface Grid {
  readonly header: readonly string[] | undefined;
  readonly rows: readonly Row[];
  readonly width: number;
  readonly separator: string;
}

/** What the program takes. */
export interface Expected {
  /** The numbers of cells that a row may have, the likeliest first. */
  readonly widths: readonly number[];
  /** Whether a line of empty cells between the others is a row, and not a gap. */
  readonly keepsEmptyRows: boolean;
  /** Returns how many of the names that the program knows are in a line. */
  countNames(cells: readonly string[]): number;
  holdsNumbers(column: number): boolean;
}

interface Reading extends Grid {
  /** How many of its header's names the program knows. */
  readonly known: number;
  /** The line of the first quotation mark that is out of place. */
  readonly misquoted: number | undefined;
}

// A comma comes last, since it may be a decimal mark.
const SEPARATORS = [";", "\t", "|", ","];
const MOST_TITLES = 50;

export function readGrid(text: string, expected: Expected): Grid {
  if (text.includes("\0")) throw encodingError();
  const lines = text.replace(/\r*\n|\r/g, "\n");
  const declared = /^"?sep=(.)"?[,;\t]*$/m.exec(lines.split("\n", 1)[0]!);
  const readings = declared
    ? listReadings(lines.slice(declared[0].length), declared[1]!, expected)
    : SEPARATORS.flatMap((separator) => listReadings(lines, separator, expected)).filter(isPlausible);
  const choices = [
    ...readings.filter((each) => each.known).sort((a, b) => b.known - a.known),
    ...expected.widths.flatMap((width) => readings.filter((each) => each.width === width)),
    ...readings.filter((each) => each.width > 1),
    ...readings,
  ];
  return requireRectangle(choices[0]!);
}

/** Returns the text as it is read without the empty columns at its sides, and then with them. */
function listReadings(text: string, separator: string, expected: Expected): Reading[] {
  const { data, errors } = Papa.parse<string[]>(text, { delimiter: separator, newline: "\n" });
  let next = 1;
  const rows = data.map((written): Row => {
    const line = next;
    next += written.join("").split("\n").length;
    // The parser leaves the quotation marks of a cell that has a space before it.
    return { line, cells: written.map((cell) => normalize(cell.replace(/^\s+"([^"]*)"\s*$/, "$1"))) };
  });
  const misquoted = errors[0] && rows[errors[0].row!]?.line;
  return [dropMargins(rows), rows].map((each) => ({ ...findHeader(each, expected), separator, misquoted }));
}

/** One column with a comma in every line, such as `0,5` and `1,7`, may as well be two columns. */
function isPlausible({ header, rows, width, separator }: Reading): boolean {
  const texts = [...(header ?? []), ...rows.map(({ cells }) => cells[0])];
  return separator === "," || width > 1 || !texts.every((text) => !text || text.includes(","));
}

function dropMargins(rows: readonly Row[]): Row[] {
  const filled = rows.filter(isFilled);
  const start = filled.reduce((least, { cells }) => Math.min(least, cells.findIndex(Boolean)), Infinity);
  const stop = filled.reduce((most, { cells }) => Math.max(most, cells.findLastIndex(Boolean) + 1), 0);
  return rows.map(({ line, cells }) => ({ line, cells: cells.slice(start, stop) }));
}

/** The header is the line with the most names that the program knows, or else the last of the headings. */
function findHeader(all: readonly Row[], expected: Expected): Omit<Reading, "separator" | "misquoted"> {
  const filled = all.filter(isFilled);
  const counts = filled.slice(0, MOST_TITLES).map(({ cells }) => expected.countNames(cells));
  const known = findGreatest([0, ...counts]);
  const start = known ? counts.indexOf(known) + 1 : countHeadings(filled, expected);
  const [above, body] = [filled[start - 1], filled.slice(start)];
  const header = known || above?.cells.length === body[0]?.cells.length ? above : undefined;
  const width = (header ?? body[0])?.cells.length ?? 0;
  // An empty line under a title is only a gap.
  const first = header && (known || header.cells.every(Boolean)) ? header.line + 1 : (body[0]?.line ?? 0);
  const last = body.at(-1)?.line ?? 0;
  const isRow = (row: Row) => isFilled(row) || (expected.keepsEmptyRows && row.cells.length === width);
  const rows = all.filter((row) => row.line >= first && row.line <= last && isRow(row));
  // pandas and R write the names of the rows in a first column that has no name.
  const hasIndex = header?.cells[0] === "" && rows.every(({ cells }) => cells.length === width);
  return {
    header: header?.cells.slice(Number(hasIndex)),
    rows: hasIndex ? rows.map(({ line, cells }) => ({ line, cells: cells.slice(1) })) : rows,
    width: width - Number(hasIndex),
    known,
  };
}

/** Counts the titles and the header. Right under a full line of names, more text is a faulty row, and not skipped. */
function countHeadings(rows: readonly Row[], expected: Expected): number {
  const width = rows.at(-1)?.cells.length;
  const count = rows.findIndex(({ line, cells }, at) => {
    const above = rows[at - 1];
    const isUnderHeader = above?.line === line - 1 && above.cells.filter(Boolean).length === width;
    return isUnderHeader || !isHeading(cells, expected);
  });
  return count < 0 ? rows.length : count;
}

function isHeading(cells: readonly string[], { widths, holdsNumbers }: Expected): boolean {
  const hasIndex = cells[0] === "" && widths.includes(cells.length - 1);
  const names = cells.slice(Number(hasIndex));
  if (hasIndex && countsColumns(names)) return true;
  return !names.some(isNumber) && names.some((cell, at) => holdsNumbers(at) && isName(cell));
}

function requireRectangle(reading: Reading): Grid {
  const { header, rows, width, misquoted } = reading;
  if (misquoted) {
    const cause = `a quotation mark in line ${misquoted} is not closed, or has text after it`;
    throw new ReadingError(cause, "Correct it, or save the file again from a spreadsheet.");
  }
  const [first] = rows;
  if (!first) throw new ReadingError("this file has no rows of values", "Give at least one, under any header.");
  const odd = rows.find(({ cells }) => cells.length !== width);
  if (odd) {
    const model = header ? "the header" : `line ${first.line}`;
    throw new ReadingError(
      `line ${odd.line} has ${formatCount(odd.cells.length, "value")}, but ${model} has ${width}`,
      "Give every row as many, check the quotation marks, and delete any notes. " +
        "If the commas are decimal marks, part the values with semicolons.",
    );
  }
  if (!header && width > 1 && rows.length > 1 && countsColumns(first.cells)) {
    throw new ReadingError(
      `line ${first.line} could be the numbers of the columns, or a row of data`,
      "Delete it if it is a header. If it is data, put a line of names above it.",
    );
  }
  return reading;
}

function isFilled({ cells }: Row): boolean {
  return cells.some(Boolean);
}

/** Returns whether these are 0, 1, 2 and so on, as pandas calls columns that have no names. */
function countsColumns(cells: readonly string[]): boolean {
  return areEqual(cells, range(cells.length).map(String));
}
