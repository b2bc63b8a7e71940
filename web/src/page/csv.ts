/** Reads a dropped CSV file as the table or the argument that a program takes. */

import Papa from "papaparse";
import { formatCount, formatShape, quote } from "../base/formatting.js";
import { countElements, nest, type Shape } from "../base/tensors.js";
import { type ArgumentInfo, type ColumnInfo, DataFrame, type ProgramInfo } from "../browser.js";
import {
  encodingError,
  findDecimalMark,
  isMissing,
  isNumber,
  isReadAsNumber,
  normalize,
  parseCell,
  parseValue,
  ReadingError,
} from "./cells.js";

/** What a form or a file gives for one argument. */
export interface Given {
  readonly value: unknown;
  /** The line of each of a model's rows, in a file. */
  readonly lines?: readonly number[];
}

interface Row {
  readonly line: number;
  readonly cells: readonly string[];
}

interface Grid {
  readonly header: readonly string[] | undefined;
  readonly rows: readonly Row[];
  readonly separator: string;
}

// A comma comes last, since it may be a decimal mark.
const SEPARATORS = [";", "\t", "|", ","];

export function readTable(text: string, { columns, hasColumnNames }: ProgramInfo): Given {
  const named = hasColumnNames ? readByName(text, columns) : undefined;
  const holdsNumbers = columns.map((column) => Boolean(column.bounds));
  const { header, rows, separator } =
    named ?? readByPosition(text, [columns.length], (at) => holdsNumbers[at] ?? false);
  // The client refuses a header that lacks a name, or another width, so then no cell is blamed.
  const byName = hasColumnNames && header;
  const names = byName ? header.map((name) => findColumn(columns, name)?.name ?? name) : header;
  const owners = byName ? header.map((name) => findColumn(columns, name)) : columns;
  const findOwner = (at: number) =>
    owners[at]?.isRead && owners.length === rows[0]!.cells.length ? owners[at] : undefined;
  const numbers = rows.flatMap(({ cells }) =>
    cells.filter((cell, at) => findOwner(at) && isReadAsNumber(owners[at]!, cell)),
  );
  const mark = findDecimalMark(numbers, separator === "," || owners.length === 1);
  const cells = rows.map((row) =>
    row.cells.map((cell, at) => (findOwner(at) ? parseCell(owners[at]!, cell, mark) : null)),
  );
  return { value: names ? new DataFrame(names, cells) : cells, lines: rows.map((row) => row.line) };
}

/** A line of the file holds one row of the argument, or one line of its last axis. */
export function readArgument(text: string, { name, shape }: ArgumentInfo, isModel: boolean): Given {
  const widths = [countElements(shape.slice(1)), shape.at(-1) ?? 1];
  const { header, rows, separator } = readByPosition(
    text,
    widths.toSorted((a, b) => b - a),
    () => true,
  );
  const texts = rows.flatMap((row) => row.cells);
  const mark = findDecimalMark(texts, separator === "," || rows[0]!.cells.length === 1);
  const data = rows.flatMap(({ line, cells }) =>
    cells.map((cell, at) => {
      const value = parseValue(cell, mark);
      if (typeof value !== "string") return value;
      const finding = cell ? `holds ${quote(cell)}, which is not a number` : "is empty";
      throw new ReadingError(`in line ${line}, column ${at + 1} ${finding}`, "Write a plain number there.");
    }),
  );
  const width = rows[0]!.cells.length;
  const isRowByRow = shape.length > 0 && width === widths[0];
  const whole: Shape = isModel ? [1, ...shape.slice(1)] : shape;
  if (!isRowByRow && !((width === widths[1] || rows.length === 1) && data.length === countElements(whole))) {
    throw new ReadingError(
      `this file has ${formatCount(rows.length, "row")} of ${formatCount(width, "value")}, and ${name} has the shape ${formatShape(whole)}`,
      `Give ${formatCount(widths[0]!, "value")} on each line.`,
    );
  }
  const read = isRowByRow ? [rows.length, ...shape.slice(1)] : whole;
  const value = nest({ shape: read, data });
  return {
    value: header && read.at(-1) === width && read.length <= 2 ? new DataFrame(header, value as never) : value,
    lines: isModel && isRowByRow ? rows.map((row) => row.line) : [],
  };
}

function findColumn(columns: readonly ColumnInfo[], name: string): ColumnInfo | undefined {
  // LightGBM writes a space in a name as an underscore.
  const spellings = [name, name.replaceAll(" ", "_")];
  return spellings.flatMap((each) => columns.filter((column) => normalize(column.name) === each))[0];
}

/** Takes the line with the most of the columns' names for the header, and skips any titles above it. */
function readByName(text: string, columns: readonly ColumnInfo[]): Grid | undefined {
  let best: { grid: Grid; count: number } | undefined;
  for (const { rows, separator } of listReadings(text)) {
    for (const [at, { cells }] of rows.slice(0, 50).entries()) {
      const count = cells.filter((cell) => findColumn(columns, cell) && !isNumber(cell)).length;
      if (count > (best?.count ?? 0)) best = { count, grid: { header: cells, rows: rows.slice(at + 1), separator } };
    }
  }
  if (!best) return undefined;
  const header = best.grid.header!;
  const isWhole = columns.every((column) => !column.isRead || header.some((name) => findColumn([column], name)));
  if (!isWhole && header.some((name) => name.includes("\ufffd"))) throw encodingError();
  return requireRectangle(best.grid);
}

/** Takes the separator that gives one of the `widths`. Lines of words alone, at the top, are titles and a header. */
function readByPosition(text: string, widths: readonly number[], holdsNumbers: (at: number) => boolean): Grid {
  const readings = listReadings(text).map(({ rows, separator }): Grid => {
    const isHeading = ({ cells }: Row) => {
      const named = cells[0] === "" && cells.length > widths[0]! ? cells.slice(1) : cells;
      const isWord = (cell: string) => !isMissing(cell) && typeof parseValue(cell, ".") === "string";
      return !cells.some(isNumber) && named.some((cell, at) => holdsNumbers(at) && isWord(cell));
    };
    const start = Math.max(
      rows.findIndex((row) => !isHeading(row)),
      0,
    );
    const header = rows[start - 1]?.cells;
    const grid = {
      header: header?.length === rows[start]?.cells.length ? header : undefined,
      rows: rows.slice(start),
      separator,
    };
    return dropRowNames(grid);
  });
  const hasWidth = (width: number) => (grid: Grid) => grid.rows[0]?.cells.length === width;
  const fitting = widths.flatMap((width) => readings.filter(hasWidth(width)));
  const grid = requireRectangle(fitting[0] ?? readings.find((each) => !hasWidth(1)(each)) ?? readings[0]!);
  const [first] = grid.rows as [Row];
  if (
    !grid.header &&
    first.cells.length > 1 &&
    grid.rows.length > 1 &&
    first.cells.every((cell, at) => cell === `${at}`)
  ) {
    throw new ReadingError(
      `line ${first.line} could be the numbers of the columns, or a row of data`,
      "Delete it if it is a header. If it is data, put a line of names above it.",
    );
  }
  return grid;
}

/** pandas and R write the names of the rows in a first column that has no name. */
function dropRowNames(grid: Grid): Grid {
  if (grid.header?.[0] !== "") return grid;
  const rows = grid.rows.map(({ line, cells }) => ({ line, cells: cells.slice(1) }));
  return { ...grid, header: grid.header.slice(1), rows };
}

/** Returns the rows with each separator, or with the one that a first line such as `sep=;` declares. */
function listReadings(text: string): { rows: Row[]; separator: string }[] {
  if (text.includes("\0")) throw encodingError();
  const declared = /^"?sep=(.)"?[,;\t]*(?=\r?\n)/.exec(text);
  const body = text.slice(declared?.[0].length).replace(/\r\n?/g, "\n");
  return (declared ? [declared[1]!] : SEPARATORS).map((separator) => ({ rows: parseRows(body, separator), separator }));
}

/** Returns the rows without the blank lines, and without the empty columns at either side. */
function parseRows(text: string, delimiter: string): Row[] {
  let next = 1;
  const rows = Papa.parse<string[]>(text, { delimiter, newline: "\n" }).data.flatMap((written) => {
    const [line, cells] = [next, written.map(normalize)];
    next += written.join("").split("\n").length;
    return cells.some(Boolean) ? [{ line, cells }] : [];
  });
  const start = rows.reduce((least, { cells }) => Math.min(least, cells.findIndex(Boolean)), Infinity);
  const stop = rows.reduce((most, { cells }) => Math.max(most, cells.findLastIndex(Boolean) + 1), 0);
  return rows.map(({ line, cells }) => ({ line, cells: cells.slice(start, stop) }));
}

function requireRectangle(grid: Grid): Grid {
  const [first] = grid.rows;
  if (!first) throw new ReadingError("this file has no rows", "Give at least one, under the header.");
  const width = (grid.header ?? first.cells).length;
  const odd = grid.rows.find(({ cells }) => cells.length !== width);
  if (odd) {
    throw new ReadingError(
      `line ${odd.line} has ${formatCount(odd.cells.length, "value")}, but ${grid.header ? "the header" : `line ${first.line}`} has ${width}`,
      "Give every row as many, check the quotation marks, and delete notes under the table. " +
        "If the commas are decimal marks, part the values with semicolons.",
    );
  }
  return grid;
}
