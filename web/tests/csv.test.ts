/** A CSV file as people save it reads like a clean one, or gets a message that names the cause. */

import assert from "node:assert/strict";
import { test } from "node:test";
import { readArgument, readTable } from "../src/page/csv.js";
import { DataFrame } from "../src/program/frames.js";
import type { ArgumentInfo, Cell, ColumnInfo, ProgramInfo } from "../src/types.js";

function describeColumn(name: string, categories: Cell[] = []): ColumnInfo {
  const bounds = categories.length ? undefined : ([0, 1e6] as const);
  return { name, isRead: true, bounds, categories, takesOthers: false, mayBeMissing: true };
}

const COLUMNS = [describeColumn("net_pay"), describeColumn("town", ["Zürich", "NA"]), describeColumn("floor", [1, 2])];
const ROWS = [
  [1234.5, "Zürich", 1],
  [null, "NA", 2],
];

/** Returns the cells in the order of the model's columns. */
function readRows(text: string, hasColumnNames = true): unknown {
  const { value } = readTable(text, { columns: COLUMNS, hasColumnNames } as unknown as ProgramInfo);
  if (!(value instanceof DataFrame)) return value;
  const places = COLUMNS.map(({ name }, at) => (hasColumnNames ? value.columns.indexOf(name) : at));
  return value.rows.map((row) => places.map((at) => row[at]));
}

function readColumns(text: string, ...columns: ColumnInfo[]): unknown {
  return readTable(text, { columns, hasColumnNames: true } as unknown as ProgramInfo).value;
}

function readNumbers(text: string, shape: number[], isModel = false): unknown {
  const { value } = readArgument(text, { name: "x", shape, header: [] } as unknown as ArgumentInfo, isModel);
  return value instanceof DataFrame ? value.rows : value;
}

const SAVED = {
  clean: "net_pay,town,floor\n1234.5,Zürich,1\n,NA,2\n",
  "without a header": "1234.5,Zürich,1\n,NA,2",
  "by Excel in Germany": "net pay;town;floor\r\n1.234,5;Zürich;1\r\n#N/A;NA;2\r\n;;\r\n",
  "with a declared separator": "sep=|\nnet_pay|town|floor\n1234.5|Zürich|1.0\nnull|NA|2.0\n",
  "on an old Mac, with tabs": "net_pay\ttown\tfloor\r1234.5\tZu\u0308rich\t1\r\tNA\t2\r",
  "with a title and padding": 'Pay, by town\n\n,net_pay, town ,floor,\n,"1,234.5", Zürich ,1,\n\n,NaN,NA,2,\n',
  "with notes above it": "Source: payroll\nChecked: yes\nnet_pay,town,floor\n1234.5,Zürich,1\n,NA,2\n",
  "with a space after each comma": 'net_pay, town, floor\n1234.5, "Zürich", 1\n, "NA", 2\n',
  "by Python on Windows": "net_pay,town,floor\r\r\n1234.5,Zürich,1\r\r\n,NA,2\r\r\n",
  "by pandas, with its index": ",net_pay,town,floor\n0,1234.5,Zürich,1\n1,,NA,2\n",
};

for (const [how, text] of Object.entries(SAVED)) {
  test(`a table that is saved ${how}`, () => {
    assert.deepEqual(readRows(text), ROWS);
    assert.deepEqual(readRows(text, false), ROWS);
  });
}

test("named columns come in any order, among others, and rows keep their lines", () => {
  const text = 'note,floor,town,net_pay\n"two\nlines; \ufffd",1,Zürich,1234.5\n\nx,2,NA,\n';
  assert.deepEqual(readRows(text), ROWS);
  assert.deepEqual(readTable(text, { columns: COLUMNS, hasColumnNames: true } as unknown as ProgramInfo).lines, [2, 5]);
});

test("a row whose values are all missing stays a row, and so does a column", () => {
  const nothing = [null, null, null];
  assert.deepEqual(readRows("net_pay,town,floor\n,,\n1234.5,Zürich,1\n,,\n,NA,2\n"), [
    nothing,
    ROWS[0],
    nothing,
    ROWS[1],
  ]);
  assert.deepEqual(readRows(",NA,2"), [ROWS[1]]);
});

test("names that are numbers are a header, and not a row", () => {
  const [names, text] = [["2023", "2024"], "2024,2023\n5,2023\n"];
  const wanted = new DataFrame(["2024", "2023"], [[5, 2023]]);
  assert.deepEqual(readColumns(text, ...names.map((name) => describeColumn(name))), wanted);
  assert.deepEqual(
    readArgument(text, { shape: [9, 2], header: names } as unknown as ArgumentInfo, false).value,
    wanted,
  );
});

test("a header with other names is not a row of unknown categories", () => {
  const columns = ["job", "town"].map((name) => ({ ...describeColumn(name, ["a", "b"]), takesOthers: true }));
  assert.throws(() => readColumns("Town,Job\na,b\n", ...columns), /has no column 'job' or 'town'/);
});

const REFUSED = {
  "a quotation mark in line 2 is not closed": 'net_pay,floor,town\n1,1,"NA\n2,1,NA\n',
  "has no column 'floor'": "net_pay,town,Floor\n1,NA,1\n",
  "could have a decimal mark or a thousands separator": "net_pay;town;floor\n1.234;NA;1\n",
  "has a decimal point, but '2,5' in line 3 has a decimal comma": "net_pay;town;floor\n1.5;NA;1\n2,5;NA;1\n",
  "line 3 has 4 values, but the header has 3": "net_pay,town,floor\n1,NA,1\n2,5,NA,1\n",
  "not UTF-8": "net_pay,town,floor\n1,Z\ufffdrich,1\n",
  "has no rows": "net_pay,town,floor\n",
  "could be the numbers of the columns": "0,1,2\n5,NA,1\n",
};

for (const [cause, text] of Object.entries(REFUSED)) {
  test(`a table is refused that ${cause}`, () => assert.throws(() => readRows(text), { message: new RegExp(cause) }));
}

test("an argument is read from a line, a column, a matrix, or a line for each row", () => {
  for (const text of ["1.5,\u22122,3", "1,5\n-2\n3\n", "a;b;c\n1,5;-2;3", "x\n1,5\n-2,0\n3,0", ",0\n0,1.5\n1,-2\n2,3"])
    assert.deepEqual(readNumbers(text, [3]), [1.5, -2, 3]);
  const image = [
    [1, 2],
    [3, 4],
  ];
  assert.deepEqual(readNumbers("1,2\n3,4", [2, 2]), image);
  assert.deepEqual(readNumbers("1,2,3,4", [2, 2]), image);
  assert.deepEqual(readNumbers(",0,1\n0,1,2\n1,3,4", [2, 2]), image);
  assert.deepEqual(readNumbers("1,2\n3,4", [8, 2, 2], true), [image]);
  assert.deepEqual(readNumbers("1,2,3,4\n1,2,3,4", [8, 2, 2], true), [image, image]);
  assert.equal(readNumbers("9007199254740993", []), 9007199254740993n);
});

test("an argument is refused if its shape or a cell would be a guess", () => {
  assert.throws(() => readNumbers("1,2\n3,4\n5,6", [2, 3]), /3 rows of 2 values, and x has the shape \(2, 3\)/);
  assert.throws(() => readNumbers("1,2\n3,", [2, 2]), /in line 2, column 2 is empty/);
  assert.throws(() => readNumbers("1,2\n3,4%", [2, 2]), /holds '4%', which is not a number/);
  assert.throws(() => readNumbers("", [2]), /has no rows/);
});

test("two columns of whole numbers are not one with decimal commas", () => {
  for (const text of [",0\n0,5\n1,7\n", ",pay\n0,5\n1,7\n"]) assert.deepEqual(readNumbers(text, [9]), [5, 7]);
  for (const text of ["0,5\n1,7\n", "id,pay\n0,5\n1,7\n"]) {
    assert.throws(() => readNumbers(text, [9]), /2 rows of 2 values.*\n.*If the commas are decimal marks/);
  }
});

test("a faulty row of an argument is not skipped, though fewer rows may do", () => {
  for (const cell of ["5%", "inf", "?", "#DIV/0!"]) assert.throws(() => readNumbers(`${cell}\n2\n3`, [9]), /in line 1/);
  assert.throws(() => readNumbers("pay\nunknown\n2\n3", [9]), /in line 2, column 1 holds 'unknown'/);
  assert.throws(() => readNumbers('1\n""\n3', [9]), /in line 2, column 1 is empty/);
  assert.throws(() => readNumbers("1,2\n,\n3,4", [9, 2]), /in line 2, column 1 is empty/);
});
