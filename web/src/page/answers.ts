/** Shows what a program has returned: one value in large type, and anything else as a table. */

import Papa from "papaparse";
import { formatCount, formatIndex, formatNumber } from "../base/formatting.js";
import { chunk, countElements, flatten, range, unravel } from "../base/tensors.js";
import type { Cell, ProgramInfo, Value } from "../browser.js";
import { isRecord } from "../program/frames.js";
import { create, createButton } from "./dom.js";

const MOST_ROWS = 200;
const MOST_COLUMNS = 100;

interface Sheet {
  /** The first names the column of the rows' own labels. */
  readonly header: readonly string[];
  readonly rows: readonly (readonly Cell[])[];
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
  const { header, rows } = sheet;
  if (rows.length === 1 && header.length === 2) return [create("p", { className: "single" }, formatCell(rows[0]![1]!))];
  // One row reads better down a narrow screen.
  const shown = rows.length === 1 ? header.slice(1).map((name, at) => [name, rows[0]![at + 1]!]) : rows;
  const heads = rows.length === 1 ? (program.classNames.length ? ["Class", "Probability"] : ["", "Value"]) : header;
  const table = create(
    "table",
    {},
    create("tr", {}, ...heads.slice(0, MOST_COLUMNS).map((name) => create("th", { scope: "col" }, name))),
    ...shown.slice(0, MOST_ROWS).map(([label, ...cells]) => {
      const values = cells.slice(0, MOST_COLUMNS - 1).map((cell) => create("td", {}, formatCell(cell)));
      return create("tr", {}, create("th", { scope: "row" }, String(label)), ...values);
    }),
  );
  const isCut = shown.length > MOST_ROWS || heads.length > MOST_COLUMNS;
  const note = isCut ? `This is the start of ${formatCount(rows.length * (header.length - 1), "value")}.` : "";
  const actions = create(
    "p",
    { className: "actions" },
    createButton("Save as CSV", () => save(sheet)),
    note,
  );
  return [create("div", { className: "scroll", tabIndex: 0 }, table), actions];
}

function tabulate(value: Value, { classNames }: ProgramInfo, lines: readonly number[]): Sheet {
  let { shape, data } = flatten(value)!;
  let names = classNames;
  if (isRecord(data[0])) {
    names = Object.keys(data[0]);
    [shape, data] = [[...shape, names.length], data.flatMap((row) => Object.values(row as object))];
  }
  const rest = shape.slice(1);
  const width = countElements(rest);
  const axes = rest.filter((size) => size > 1);
  const columns =
    names.length === width ? names : range(width).map((at) => (width > 1 ? formatIndex(unravel(at, axes)) : "Value"));
  const rows = chunk(data as Cell[], width).map((cells, at) => [lines[at] ?? formatIndex([at]), ...cells]);
  return { header: [lines.length ? "Line" : "", ...columns], rows };
}

/** The last digits of a float are noise. A saved file has them all. */
function formatCell(cell: Cell): string {
  if (typeof cell !== "number" || Number.isInteger(cell)) return String(cell);
  return formatNumber(cell, Math.max(4, Math.min(Math.floor(Math.log10(Math.abs(cell))) + 4, 15)));
}

/** A class's name that starts with `=` stays text in a spreadsheet. */
function save({ header, rows }: Sheet): void {
  const text = Papa.unparse([header, ...rows], { escapeFormulae: true });
  const href = URL.createObjectURL(new Blob([`\ufeff${text}\r\n`], { type: "text/csv" }));
  create("a", { href, download: "answer.csv" }).click();
  setTimeout(() => URL.revokeObjectURL(href), 60_000);
}
