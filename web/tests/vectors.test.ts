/** Holds this client to the Python one's packing, encodings and refusals. tests/web/answers.py describes the vectors. */

import assert from "node:assert/strict";
import { readdirSync, readFileSync } from "node:fs";
import { describe, test } from "node:test";
import { toHex } from "../src/base/formatting.js";
import { narrow, type Scalar } from "../src/base/numbers.js";
import { countElements, nest, range } from "../src/base/tensors.js";
import {
  describeSpec,
  encodeSlots,
  measureCiphertext,
  measureEvaluationKeys,
  measureSecretKey,
} from "../src/engine/descriptions.js";
import { SlotwiseError } from "../src/errors.js";
import { countSlots } from "../src/fhe/parameters.js";
import { readBundle, readJson } from "../src/format/bundle.js";
import { hashSha256 } from "../src/format/envelope.js";
import { checkBatches, packBatch } from "../src/program/batches.js";
import { DataFrame, isRecord } from "../src/program/frames.js";
import type { Program } from "../src/program/program.js";
import { finishResults, readResults } from "../src/program/results.js";
import type { Cell } from "../src/types.js";

interface Case {
  arguments: Record<string, unknown>;
  slots: [output: number, slot: number, value: Scalar][];
  rows: number;
  span: [start: number, stop: number] | null;
  bundle: string;
  answer?: unknown;
  refusal?: string;
}

const FOLDER = process.env.SLOTWISE_VECTORS ?? "../tests/web/vectors";
/** Both refuse these, in the terms of their own language or library. Of two faults in a bundle, either may be named. */
const WORDED_APART = /^(this is a bundle that does not hold|these parameters are not secure: they)/;

const decodeBundle = (text: string) => readBundle(new Uint8Array(Buffer.from(text, "base64")));

const ANSWERS = {
  async requests(program: Program, given: Case) {
    const values = Object.entries(given.arguments).map(([number, value]) => [Number(number), value] as const);
    const digest = async (slots: readonly Scalar[]) =>
      toHex(await hashSha256(encodeSlots(slots, program.spec.parameters.plain_modulus))).slice(0, 12);
    const batches = checkBatches(program, new Map(values)).map(async (batch) => {
      const inputs = [...packBatch(program, batch)].map(([, slots]) => digest(slots));
      return { rows: batch.rows, inputs: await Promise.all(inputs) };
    });
    return Promise.all(batches);
  },
  async results(program: Program, { slots, rows, span }: Case) {
    const vectors = program.spec.outputs.map(() => new Array<Scalar>(countSlots(program.spec.parameters)).fill(0));
    for (const [output, slot, value] of slots) vectors[output]![slot] = value;
    const batch = { rows, span: span ? range(span[1] - span[0], span[0]) : undefined };
    return finishResults(program, [readResults(program, vectors, batch)]);
  },
  forgeries: (_: Program, { bundle }: Case) => decodeBundle(bundle),
};

function revive(value: unknown): unknown {
  if (Array.isArray(value)) return value.map(revive);
  if (!isRecord(value)) return value;
  if ("header" in value) return new DataFrame(value.header as string[], revive(value.rows) as Cell[][]);
  if ("cycle" in value) {
    const { shape, cycle } = value as Record<"shape" | "cycle", number[]>;
    return nest({ shape, data: range(countElements(shape)).map((at) => cycle[at % cycle.length]) });
  }
  if ("float" in value) return Number(value.float);
  return Object.fromEntries(Object.entries(value).map(([key, each]) => [key, revive(each)]));
}

/** Floats may differ in their last bits, as two libraries' exponentials do. */
function assertAlike(got: unknown, wanted: unknown): void {
  if (typeof got === "number" && typeof wanted === "number") {
    assert.ok(Math.abs(got - wanted) <= 1e-13 * Math.min(Math.abs(wanted) + 1, 1e9), `${got} is not ${wanted}`);
  } else if (got && wanted && typeof got === "object" && typeof wanted === "object") {
    assert.deepEqual(Object.keys(got).sort(), Object.keys(wanted).sort());
    for (const [key, each] of Object.entries(got)) assertAlike(each, wanted[key as keyof typeof wanted]);
  } else {
    assert.equal(typeof got === "bigint" ? narrow(got) : got, wanted);
  }
}

for (const file of readdirSync(FOLDER)) {
  const vectors = revive(readJson(readFileSync(`${FOLDER}/${file}`))) as Record<keyof typeof ANSWERS, Case[]> & {
    bundle: string;
    engine: unknown;
  };
  describe(file, async () => {
    const program = await decodeBundle(vectors.bundle);

    test("the engine is told the same", () => {
      const { parameters, outputs } = program.spec;
      const results = outputs.map((type) => measureCiphertext(parameters, type));
      const sizes = [measureSecretKey(parameters), ...measureEvaluationKeys(program.spec), ...results];
      assertAlike({ spec: describeSpec(program.spec), sizes }, vectors.engine);
    });

    for (const [kind, answer] of Object.entries(ANSWERS)) {
      for (const [at, given] of vectors[kind as keyof typeof ANSWERS].entries()) {
        test(`${kind} ${at}`, async () => {
          if (given.refusal === undefined) return assertAlike(await answer(program, given), given.answer);
          const error = await answer(program, given).then(
            () => assert.fail(`it is not refused: ${given.refusal}`),
            (refusal) => refusal,
          );
          if (!(error instanceof SlotwiseError)) throw error;
          if (!WORDED_APART.test(given.refusal)) assert.equal(error.cause, given.refusal);
        });
      }
    }
  });
}
