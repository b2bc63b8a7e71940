/** Shows what a program has returned: one value in large type, and anything else as a table. */

import Papa from "papaparse";
import { formatCount, formatIndex, formatNumber } from "../base/formatting.js";
import { chunk, countElements, findGreatest, flatten, range, unravel } from "../base/tensors.js";
import type { Cell, ProgramInfo, Value } from "../browser.js";
import { isRecord } from "../program/frames.js";
import { create, createButton } from "./dom.js";

const MOST_ROWS = 200;
const MOST_COLUMNS = 100;

interface Sheet {
  /** The first names the column of the rows' own labels. */
  readonly header: readonly string[];
  readonly rows: readonly (readonly Cell[])[];
  readonly isDataFrame: boolean;
}

/** `lines` are those of a model's rows in their file. */
export function renderAnswer(value: Value, program: ProgramInfo, lines: readonly number[]): Node[] {
  if (!program.returnsSeveral) return renderValue(value, program, lines);
  return (value as Value[]).flatMap((each, at) => [
    create("h3", {}, `Result ${at + 1}`),
    ...renderValue(each, program, lines),
  ]);
}

export function renderValue(value: Value, program: ProgramInfo, lines: readonly number[]): Node[] {
  const sheet = tabulate(value, program, lines);
  const areShares =
    program.classNames.length > 0 && sheet.rows.every((row) => row.slice(1).every((each) => Number(each) >= 0));
  const format = (cell: Cell) => (areShares ? Number(cell).toFixed(4) : formatCell(cell));
  const [first, ...others] = sheet.rows as [Cell[], ...Cell[][]];
  if (!others.length && first.length === 2) return [create("p", { className: "single" }, format(first[1]!))];
  // One row reads better down a narrow screen.
  const pairs = sheet.header.slice(1).map((name, at) => [name, first[at + 1]!]);
  const { header, rows } = others.length
    ? sheet
    : { header: areShares ? ["Class", "Probability"] : ["", "Value"], rows: pairs };
  // A list of numbers that are not whole may be a score for each class.
  const isList = header.length === 2 && !(others.length && program.takesAnyRows) && !sheet.isDataFrame;
  const scores = isList ? rows.map((row) => row[1]) : [];
  const isScore = (each: unknown) => typeof each === "number" && !Number.isInteger(each);
  const largest = scores.some(isScore) ? findLargest(scores as number[]) : -1;
  const table = create(
    "table",
    { className: header.length === 2 ? "pairs" : "" },
    create("tr", {}, ...header.slice(0, MOST_COLUMNS).map((name) => create("th", { scope: "col" }, name))),
    ...rows.slice(0, MOST_ROWS).map(([label, ...cells], at) => {
      const values = cells
        .slice(0, MOST_COLUMNS - 1)
        .map((cell) => create("td", { title: String(cell) }, format(cell)));
      return create(
        "tr",
        { className: at === largest ? "largest" : "" },
        create("th", { scope: "row" }, String(label)),
        ...values,
      );
    }),
  );
  const isCut = rows.length > MOST_ROWS || header.length > MOST_COLUMNS;
  const notes = [
    largest < 0 ? "" : `The largest is ${rows[largest]![0]}. `,
    isCut ? `This is the start of ${formatCount(rows.length * (header.length - 1), "value")}.` : "",
  ];
  const button = createButton("Save as CSV", () => save(sheet));
  return [
    create("div", { className: "scroll", tabIndex: 0 }, table),
    create("p", { className: "actions" }, button, ...notes),
  ];
}

function tabulate(value: Value, { classNames }: ProgramInfo, lines: readonly number[]): Sheet {
  let { shape, data } = flatten(value)!;
  let names = classNames;
  const isDataFrame = isRecord(data[0]);
  if (isDataFrame) {
    names = Object.keys(data[0] as object);
    [shape, data] = [[...shape, names.length], data.flatMap((row) => Object.values(row as object))];
  }
  const rest = shape.slice(1);
  const width = countElements(rest);
  const axes = rest.filter((size) => size > 1);
  const columns =
    names.length === width ? names : range(width).map((at) => (width > 1 ? formatIndex(unravel(at, axes)) : "Value"));
  const rows = chunk(data as Cell[], width).map((cells, at) => [lines[at] ?? formatIndex([at]), ...cells]);
  return { header: [lines.length ? "Line" : "", ...columns], rows, isDataFrame };
}

/** Returns the position of the largest score, or -1 if there is a tie. */
function findLargest(scores: readonly number[]): number {
  const greatest = findGreatest(scores);
  return scores.indexOf(greatest) === scores.lastIndexOf(greatest) ? scores.indexOf(greatest) : -1;
}

/** Shows six digits, and at least three decimals. A saved file has them all. */
function formatCell(cell: Cell): string {
  if (typeof cell !== "number" || Number.isInteger(cell)) return String(cell);
  return formatNumber(cell, Math.max(6, Math.min(Math.floor(Math.log10(Math.abs(cell))) + 4, 15)));
}

/** A class's name that starts with `=` stays text in a spreadsheet. */
function save({ header, rows }: Sheet): void {
  const text = Papa.unparse([header, ...rows], { escapeFormulae: true });
  const href = URL.createObjectURL(new Blob([`\ufeff${text}\r\n`], { type: "text/csv" }));
  create("a", { href, download: "answer.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
