/** Turns the text that people type and save into numbers and categories, or says why that would be a guess. */

import { quote } from "../base/formatting.js";
import { narrow, type Scalar } from "../base/numbers.js";
import { type Cell, type ColumnInfo, InputError } from "../browser.js";

/** The page cannot read what a visitor has typed or dropped. */
export class ReadingError extends InputError {}

export type DecimalMark = "." | ",";

/** What pandas, R, databases and spreadsheets write for a missing value. A category that is spelled so comes first. */
const MISSING = new Set(["", "NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "None", "#N/A", "<NA>"]);
const MARKS = [".", ","] as const;
const NUMBERS = { ".": compileNumber(".", ","), ",": compileNumber(",", ".") };

export const normalize = (text: string): string => text.trim().normalize();

export const isNumber = (text: string): boolean => MARKS.some((mark) => NUMBERS[mark].test(text));

/** Returns whether it could name a column. `5%`, `inf` or `#DIV/0!` is a value gone wrong, which must not be skipped. */
export function isName(text: string): boolean {
  return /^\D*\p{L}/u.test(text) && !MISSING.has(text) && !/^(true|false|[-+]?inf(inity)?|#\S+[!?])$/i.test(text);
}

/**
 * Returns the decimal mark of some texts. Where commas part the values, a point is sure to be that mark.
 * `locate` says where a text stands, for a refusal.
 */
export function findDecimalMark(
  texts: readonly string[],
  areCommaSeparated: boolean,
  locate: (text: string) => string = () => "",
): DecimalMark {
  const show = (text: string) => quote(text) + locate(text);
  const [withPoint, withComma] = MARKS.map((mark) => texts.find((text) => listMarks(text).join() === mark));
  if (withPoint && withComma) {
    const cause = `${show(withPoint)} has a decimal point, but ${show(withComma)} has a decimal comma`;
    throw new ReadingError(cause, "Write every number with the same decimal mark, and without thousands separators.");
  }
  const either = texts.find((text) => isNumber(text) && (areCommaSeparated ? /,/ : /[.,]/).test(text));
  if (either && !withPoint && !withComma) {
    throw new ReadingError(
      `${show(either)} could have a decimal mark or a thousands separator`,
      `Write it as ${either}0 if that is a decimal mark, and if not without the separator.`,
    );
  }
  return withComma ? "," : ".";
}

/** Refuses any text but a number or a truth value. `place` says where it stands. */
export function parseNumber(place: string, text: string, mark: DecimalMark): Scalar | boolean {
  const value = parseValue(text, mark);
  if (typeof value !== "string") return value;
  if (text.includes("\ufffd")) throw encodingError();
  const finding = text ? `holds ${quote(text)}, which is not a number` : "is empty";
  throw new ReadingError(`${place} ${finding}`, "Write a plain number there.");
}

/** Returns the number or the truth value that the text spells. Other text stays as it is, for the client to refuse. */
export function parseValue(text: string, mark: DecimalMark): Scalar | boolean | string {
  if (/^(true|false)$/i.test(text)) return text.toLowerCase() === "true";
  if (!NUMBERS[mark].test(text)) return text;
  const digits = text
    .replaceAll("\u2212", "-")
    .replace(new RegExp(`[^-+\\deE${mark}]`, "g"), "")
    .replace(",", ".");
  return /^[-+]?\d{1,20}$/.test(digits) ? narrow(BigInt(digits)) : Number(digits);
}

/** Returns whether a column's cell is read as a number, and so has a say in the decimal mark. */
export function isReadAsNumber(column: ColumnInfo, text: string): boolean {
  const takesNumbers = column.bounds || column.categories.some((each) => typeof each !== "string");
  return Boolean(takesNumbers) && !findSpelled(column, text).length;
}

export function parseCell(column: ColumnInfo, text: string, mark: DecimalMark): Cell {
  const [spelled, other] = findSpelled(column, text);
  if (other !== undefined) {
    const cause = `column ${quote(column.name)} holds ${quote(text)}, which could be ${quote(spelled)} or ${quote(other)}`;
    throw new ReadingError(cause, "Choose that category in the form.");
  }
  if (spelled !== undefined) return spelled;
  if (MISSING.has(text)) return null;
  if (text.includes("\ufffd")) throw encodingError();
  const value = isReadAsNumber(column, text) ? parseValue(text, mark) : text;
  // A category of float32 is written with no more digits than tell it from other float32s.
  const isInexact = typeof value === "number" && !Number.isInteger(value) && !column.categories.includes(value);
  return isInexact && column.categories.includes(Math.fround(value)) ? Math.fround(value) : value;
}

export function encodingError(): ReadingError {
  return new ReadingError("this file is not UTF-8 text", 'Save it as UTF-8. Excel calls that "CSV UTF-8".');
}

function findSpelled({ categories }: ColumnInfo, text: string): Cell[] {
  return categories.filter((each) => typeof each === "string" && normalize(each) === text);
}

function listMarks(text: string): DecimalMark[] {
  return MARKS.filter((mark) => NUMBERS[mark].test(text));
}

function compileNumber(decimal: string, thousands: string): RegExp {
  const whole = `\\d+|[1-9]\\d{0,2}([${thousands} '\u2019\u00a0\u202f])\\d{3}(?:\\1\\d{3})*`;
  return new RegExp(`^[-+\u2212]?(?:(?:${whole})(?:[${decimal}]\\d*)?|[${decimal}]\\d+)(?:[eE][-+\u2212]?\\d+)?$`);
}
