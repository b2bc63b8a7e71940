/** Reads a dropped CSV file as the table or the argument that a program takes. */

import { formatCount, formatList, formatShape, quote } from "../base/formatting.js";
import { countElements, nest } from "../base/tensors.js";
import { type ArgumentInfo, type ColumnInfo, DataFrame, type ProgramInfo } from "../browser.js";
import {
  type DecimalMark,
  encodingError,
  findDecimalMark,
  isNumber,
  isReadAsNumber,
  normalize,
  parseCell,
  parseNumber,
  ReadingError,
} from "./cells.js";
import { type Grid, readGrid } from "./grids.js";

/** What a form or a file gives for one argument. */
export interface Given {
  readonly value: unknown;
  /** The lines of the file that were read as rows. */
  readonly lines: readonly number[];
}

export function readTable(text: string, { columns, hasColumnNames }: ProgramInfo): Given {
  const named = new Map(hasColumnNames ? columns.map((column) => [normalize(column.name), column]) : []);
  // LightGBM writes a space in a name as an underscore.
  const findColumn = (name: string) => named.get(name) ?? named.get(name.replaceAll(" ", "_"));
  const wanted = columns.filter((column) => column.isRead);
  const grid = readGrid(text, {
    widths: [columns.length],
    keepsEmptyRows: wanted.every((column) => column.mayBeMissing),
    countNames: (cells) => countNames(cells.filter(findColumn), wanted.length),
    holdsNumbers: (at) => Boolean(columns[at]?.bounds),
  });
  const { header, rows, width } = grid;
  const names = hasColumnNames ? header : undefined;
  const present = new Set(names ? names.map(findColumn) : columns);
  const absent = wanted.filter((column) => !present.has(column));
  if (absent.length) throw absentError(absent, names!);
  if (!names && width !== columns.length) {
    throw shapeError(grid, `the model takes ${formatCount(columns.length, "column")}`, columns.length);
  }
  // A first line of text alone may be a header with other names, over columns in another order.
  if (hasColumnNames && !names && !rows[0]!.cells.some((cell, at) => isSureValue(columns[at]!, cell))) {
    throw absentError(wanted, rows[0]!.cells);
  }
  const owners = (names?.map(findColumn) ?? columns).map((column) => (column?.isRead ? column : undefined));
  const mark = findFileMark(grid, (cell, at) => Boolean(owners[at] && isReadAsNumber(owners[at], cell)));
  const cells = rows.map((row) => row.cells.map((cell, at) => (owners[at] ? parseCell(owners[at], cell, mark) : null)));
  const spelled = header?.map((name) => findColumn(name)?.name ?? name);
  return { value: spelled ? new DataFrame(spelled, cells) : cells, lines: rows.map((row) => row.line) };
}

/** A line of the file holds one row of the argument, one line of its last axis, or all of it. */
export function readArgument(text: string, { name, shape, header: known }: ArgumentInfo, isModel: boolean): Given {
  const whole = isModel ? [1, ...shape.slice(1)] : shape;
  const [size, rowWidth, lastWidth] = [countElements(whole), countElements(shape.slice(1)), shape.at(-1) ?? 1];
  // pandas numbers the columns that have no names, and a row of data may hold those numbers too.
  const names = new Set(known.map(normalize).filter((each, at) => each !== `${at}`));
  const grid = readGrid(text, {
    widths: [size, rowWidth, lastWidth],
    keepsEmptyRows: true,
    countNames: (cells) =>
      countNames(
        cells.filter((cell) => names.has(cell)),
        names.size,
      ),
    holdsNumbers: () => true,
  });
  const { header, rows, width } = grid;
  const mark = findFileMark(grid, () => true);
  const data = rows.flatMap(({ line, cells }) =>
    cells.map((cell, at) => parseNumber(`in line ${line}, column ${at + 1}`, cell, mark)),
  );
  const isRowByRow = shape.length > 0 && width === rowWidth;
  if (!isRowByRow && !((width === lastWidth || rows.length === 1) && data.length === size)) {
    throw shapeError(grid, `${name} has the shape ${formatShape(whole)}`, rowWidth);
  }
  const value = nest({ shape: isRowByRow ? [rows.length, ...shape.slice(1)] : whole, data });
  return {
    // The client checks the order of the names.
    value: header && Array.isArray(value) ? new DataFrame(header, value as never) : value,
    lines: rows.map((row) => row.line),
  };
}

/** Names such as `2024` could be data, so they count only if a line has them all. */
function countNames(found: readonly string[], wanted: number): number {
  const names = [...new Set(found)];
  return (names.length >= wanted ? names : names.filter((name) => !isNumber(name))).length;
}

function findFileMark({ rows, width, separator }: Grid, isNumeric: (cell: string, at: number) => boolean): DecimalMark {
  const texts = rows.flatMap(({ cells }) => cells.filter(isNumeric));
  const locate = (text: string) => ` in line ${rows.find(({ cells }) => cells.filter(isNumeric).includes(text))!.line}`;
  return findDecimalMark(texts, separator === "," || width === 1, locate);
}

function isSureValue({ categories }: ColumnInfo, text: string): boolean {
  return isNumber(text) || categories.some((each) => normalize(String(each)) === text);
}

function absentError(absent: readonly ColumnInfo[], header: readonly string[]): ReadingError {
  if (header.some((name) => name.includes("\ufffd"))) return encodingError();
  const names = absent.map((column) => quote(column.name));
  return new ReadingError(
    `this file has no column ${formatList(names, "or")}`,
    `Columns are found by their names, in any order. Its header has ${formatList(header.map(quote))}.`,
  );
}

function shapeError({ rows, width, separator }: Grid, wanted: string, wantedWidth: number): ReadingError {
  const mayBeDecimal = separator === "," && width > wantedWidth && width <= 2 * wantedWidth;
  return new ReadingError(
    `this file has ${formatCount(rows.length, "row")} of ${formatCount(width, "value")}, and ${wanted}`,
    `Give ${formatCount(wantedWidth, "value")} on each line.` +
      (mayBeDecimal ? " If the commas are decimal marks, write points in their place." : ""),
  );
}
