/** The form: for a table or for each argument, fields to type into and a place to drop a CSV file. */

import { formatCount, formatIndex, formatNumber, formatShape, quote } from "../base/formatting.js";
import type { Scalar } from "../base/numbers.js";
import { countElements, findGreatest, findLeast, nest, range, unravel } from "../base/tensors.js";
import type { ArgumentInfo, Cell, ColumnInfo, ProgramInfo } from "../browser.js";
import { findDecimalMark, normalize, parseCell, parseNumber, parseValue, ReadingError } from "./cells.js";
import { type Given, readArgument, readTable } from "./csv.js";
import { create, createButton } from "./dom.js";

const MOST_LABELLED = 32; // elements that each get a label
const MOST_TYPED = 100; // elements that anyone would type
const MOST_COLUMNS = 200;
const GRID_WIDTH = 8;
const LABELLED_WIDTH = 4; // fields with labels that fit side by side on a phone
const OTHER = Symbol("any other category");

export interface Source {
  readonly element: HTMLElement;
  read(): Promise<Read>;
}

export interface Read extends Given {
  /** Says which lines of a file were taken for rows, so that none is skipped unseen. */
  readonly note?: string;
}

interface Field<T> {
  readonly element: HTMLElement;
  read(): T;
}

export function createTableSource(program: ProgramInfo): Source {
  const columns = program.columns.filter((column) => column.isRead);
  const fields = columns.length <= MOST_COLUMNS ? columns.map(createColumnField) : [];
  const form = {
    element: create("div", { className: "fields" }, ...fields.map((each) => each.element)),
    read: () => Object.fromEntries(fields.map((field, at) => [columns[at]!.name, field.read()])),
  };
  const hint = program.hasColumnNames ? "a header, and a line for each row" : "a line for each row";
  return createSource([], fields.length ? form : undefined, hint, (text) => readTable(text, program));
}

export function createArgumentSource(argument: ArgumentInfo, isModel: boolean): Source {
  const shape = isModel ? [1, ...argument.shape.slice(1)] : argument.shape;
  const count = countElements(shape);
  const bounds = range(Math.min(count, 2 ** 16)).map(argument.findBounds);
  const widest = formatBounds([findLeast(bounds.map(([low]) => low)), findGreatest(bounds.map(([, high]) => high))]);
  const kind = argument.dtype.startsWith("float") ? "number" : "whole number";
  const layout = shape.filter((each) => each > 1).length > 1 ? `, in the shape ${formatShape(shape)}` : "";
  const heading: Node[] =
    count === 1
      ? []
      : [create("legend", {}, argument.name), create("p", {}, `${formatCount(count, kind)}, ${widest}${layout}.`)];
  if (!argument.isSecret) heading.push(create("p", { className: "clear" }, "Not encrypted: the server sees this."));
  const form = count <= MOST_TYPED ? createTensorFields(argument, shape) : undefined;
  const hint = isModel ? "a line for each row" : "its numbers";
  return createSource(heading, form, hint, (text) => readArgument(text, argument, isModel));
}

/** While a file is chosen, it takes the place of the fields. */
function createSource(
  heading: Node[],
  form: Field<unknown> | undefined,
  hint: string,
  parse: (text: string) => Given,
): Source {
  let file: File | undefined;
  const picker = create("input", { type: "file", accept: ".csv,.tsv,.txt", onchange: () => choose(picker.files?.[0]) });
  const drop = create(
    "label",
    { className: "drop" },
    `${form ? "Or drop" : "Drop"} or choose a CSV file, with ${hint}`,
    picker,
  );
  const name = create("span");
  const remove = createButton("Remove", () => choose(undefined));
  const chosen = create("p", { className: "actions", hidden: true }, name, remove);
  const element = create("fieldset", {}, ...heading, form?.element ?? "", drop, chosen);
  const choose = (given: File | undefined) => {
    [file, name.textContent, picker.value, chosen.hidden] = [given, given?.name ?? "", "", !given];
    for (const each of form ? [drop, form.element] : [drop]) each.hidden = Boolean(given);
    (given ? remove : picker).focus();
    element.dispatchEvent(new Event("input", { bubbles: true }));
  };
  for (const type of ["dragover", "dragleave", "drop"] as const) {
    element.addEventListener(type, (event) => {
      event.preventDefault();
      element.classList.toggle("dragging", type === "dragover");
      const dropped = event.dataTransfer?.files[0];
      if (dropped && !element.disabled) choose(dropped);
    });
  }
  const read = async (): Promise<Read> => {
    if (file) {
      const given = parse(await file.text().catch(refuseUnreadable));
      return { ...given, note: describeLines(file.name, given.lines) };
    }
    if (form) return { value: form.read(), lines: [] };
    throw new ReadingError("no file is chosen", `Drop or choose a CSV file, with ${hint}.`);
  };
  return { element, read };
}

function describeLines(file: string, lines: readonly number[]): string {
  const place = lines.length > 1 ? `from line ${lines[0]} to line ${lines.at(-1)}` : `in line ${lines[0]}`;
  return `Read ${formatCount(lines.length, "row")} of ${file}, ${place}.`;
}

function refuseUnreadable(): never {
  throw new ReadingError(
    "the file cannot be read, or has changed since it was chosen",
    "Remove it, and choose it again.",
  );
}

function createColumnField(column: ColumnInfo): Field<Cell | symbol> {
  const { name, categories, bounds, mayBeMissing } = column;
  if (!categories.length) {
    const input = createInput(bounds!);
    const hint = create("small", {}, formatBounds(bounds!) + (mayBeMissing ? ", or empty" : ""));
    const read = () => {
      const text = normalize(input.value);
      return parseCell(column, text, findDecimalMark([text], true));
    };
    return { element: create("label", { className: "field" }, name, hint, input), read };
  }
  const choices: [string, Cell | symbol][] = categories.map((each) => [String(each), each]);
  if (column.takesOthers && !bounds) choices.push(["(another)", OTHER]);
  if (mayBeMissing) choices.push(["(missing)", null]);
  const select = create("select", {}, ...choices.map(([label]) => create("option", {}, label)));
  select.selectedIndex = -1; // so that no category is sent by oversight
  const read = () => {
    if (select.selectedIndex < 0)
      throw new ReadingError(`nothing is chosen for ${quote(name)}`, "Choose from its list.");
    return choices[select.selectedIndex]![1];
  };
  return { element: create("label", { className: "field" }, name, select), read };
}

/** A few elements get a label each. More stand in a grid, as the pixels of a small image do. */
function createTensorFields({ name, header, findBounds }: ArgumentInfo, shape: readonly number[]): Field<unknown> {
  const count = countElements(shape);
  const axes = shape.filter((size) => size > 1);
  const isLabelled = count <= MOST_LABELLED || header.length === count;
  const labels = range(count).map((at) =>
    header.length === count ? header[at]! : name + (count > 1 ? formatIndex(unravel(at, axes)) : ""),
  );
  const inputs = labels.map((label, at) => Object.assign(createInput(findBounds(at)), { ariaLabel: label }));
  const children = inputs.map((input, at) =>
    isLabelled
      ? create("label", { className: "field" }, labels[at]!, create("small", {}, formatBounds(findBounds(at))), input)
      : input,
  );
  const element = create("div", { className: isLabelled ? "fields" : "grid" }, ...children);
  element.classList.toggle("matrix", isLabelled && axes.length > 1 && axes.at(-1)! <= LABELLED_WIDTH);
  element.style.setProperty(
    "--columns",
    `${axes.length > 1 && axes.at(-1)! <= 2 * GRID_WIDTH ? axes.at(-1) : GRID_WIDTH}`,
  );
  const read = () => {
    const data = inputs.map((input, at) => {
      const text = normalize(input.value);
      return parseNumber(labels[at]!, text, findDecimalMark([text], true));
    });
    return nest({ shape, data });
  };
  return { element, read };
}

/**
 * Returns a field that shows at once whether its number is in range. It is of text, since a browser's own field for
 * numbers drops a decimal mark that it does not expect.
 */
function createInput([low, high]: readonly [Scalar, Scalar]): HTMLInputElement {
  // A phone's pad of digits has no minus.
  const input = create("input", { inputMode: low < 0 ? "text" : "decimal", autocomplete: "off", spellcheck: false });
  input.addEventListener("change", () => {
    const text = normalize(input.value);
    const values = [parseValue(text, "."), parseValue(text, ",")].map(Number);
    input.ariaInvalid = String(text !== "" && !values.some((value) => value >= low && value <= high));
  });
  return input;
}

/** The ends are rounded inward, so that whoever types one is not refused. */
function formatBounds([low, high]: readonly [Scalar, Scalar]): string {
  const format = (end: Scalar, inward: (value: number) => number) => {
    if (typeof end === "bigint" || Number.isInteger(end) || low === high) return String(end);
    const unit = 10 ** (Math.floor(Math.log10(Math.min(Math.abs(end), Number(high) - Number(low)))) - 3);
    return formatNumber(Number(end.toPrecision(4)) === end ? end : inward(end / unit) * unit, 12);
  };
  if (low === -Infinity) return high === Infinity ? "any number" : `up to ${format(high, Math.floor)}`;
  return high === Infinity
    ? `from ${format(low, Math.ceil)}`
    : `${format(low, Math.ceil)} to ${format(high, Math.floor)}`;
}
