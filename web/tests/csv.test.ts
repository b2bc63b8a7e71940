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

function readNumbers(text: string, shape: number[], isModel = false): unknown {
  const { value } = readArgument(text, { name: "x", shape } as unknown as ArgumentInfo, isModel);
  return value instanceof DataFrame ? value.rows : value;
}

const SAVED = {
  clean: "net_pay,town,floor\n1234.5,Zürich,1\n,NA,2\n",
  "without a header": "1234.5,Zürich,1\n,NA,2",
  "by Excel in Germany": "net pay;town;floor\r\n1.234,5;Zürich;1\r\n#N/A;NA;2\r\n;;\r\n",
  "with a declared separator": "sep=|\nnet_pay|town|floor\n1234.5|Zürich|1.0\nnull|NA|2.0\n",
  "on an old Mac, with tabs": "net_pay\ttown\tfloor\r1234.5\tZu\u0308rich\t1\r\tNA\t2\r",
  "with a title and padding": 'Pay, by town\n\n,net_pay, town ,floor,\n,"1,234.5", Zürich ,1,\n\n,NaN,NA,2,\n',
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

const REFUSED = {
  "could have a decimal mark or a thousands separator": "net_pay;town;floor\n1.234;NA;1\n",
  "has a decimal point, but '2,5' has a decimal comma": "net_pay;town;floor\n1.5;NA;1\n2,5;NA;1\n",
  "line 3 has 4 values, but the header has 3": "net_pay,town,floor\n1,NA,1\n2,5,NA,1\n",
  "not UTF-8": "net_pay,town,floor\n1,Z\ufffdrich,1\n",
  "has no rows": "net_pay,town,floor\n",
  "could be the numbers of the columns": "0,1,2\n5,NA,1\n",
};

for (const [cause, text] of Object.entries(REFUSED)) {
  test(`a table is refused that ${cause}`, () => assert.throws(() => readRows(text), { message: new RegExp(cause) }));
}

test("an argument is read from a line, a column, a matrix, or a line for each row", () => {
  for (const text of ["1.5,\u22122,3", "1,5\n-2\n3\n", "a;b;c\n1,5;-2;3"])
    assert.deepEqual(readNumbers(text, [3]), [1.5, -2, 3]);
  const image = [
    [1, 2],
    [3, 4],
  ];
  assert.deepEqual(readNumbers("1,2\n3,4", [2, 2]), image);
  assert.deepEqual(readNumbers("1,2,3,4", [2, 2]), image);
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
