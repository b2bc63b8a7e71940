/** A compiled program as its client sees it, once its bundle is read and verified. */

import { escapeUnprintable } from "../base/formatting.js";
import type { Bytes } from "../base/frames.js";
import type { Dtype } from "../base/numbers.js";
import type { Packing } from "../fhe/packing.js";
import type { ClientSpec, Code, Description, Spread } from "../format/schema.js";
import type { Spec } from "./specs.js";

export interface Program {
  readonly format: number;
  readonly fingerprint: Bytes;
  readonly spec: ClientSpec;
  /** With a table, the caller gives only that, and these are the numbers and the flags that are made of it. */
  readonly arguments: readonly Argument[];
  readonly results: readonly Result[];
  readonly witnesses: readonly Result[];
  readonly description: Description;
  /** Of the arguments as the caller gives them, with "" for one that has none. */
  readonly names: readonly string[];
  readonly stats: Readonly<Record<string, number | string>>;
}

export interface Argument extends Spec {
  readonly number: number;
  /** A public argument has none. */
  readonly forms: readonly Form[];
  /** Whether its first axis is a batch, which may be short. */
  readonly batched: boolean;
  /** The column names of the tables that it was compiled from. */
  readonly headers: readonly (readonly string[])[];
  /** Whether it is Stored or a State. */
  readonly isKept: boolean;
  /** What a State may start from. The argument's own bounds are those that all its calls can reach. */
  readonly firstValue: Spec | undefined;
}

/** One of the tensors that the circuit takes: an argument as it is, or in a code. */
export interface Form {
  readonly code: Code | null;
  readonly spread: Spread | null;
  readonly packing: Packing;
  /** The numbers of its ciphertexts among the inputs. */
  readonly inputs: readonly number[];
}

export interface Result {
  readonly dtype: Dtype;
  readonly packing: Packing;
  /** The numbers of its ciphertexts among the outputs. */
  readonly outputs: readonly number[];
}

export const isSecret = (argument: Argument): boolean => argument.forms.length > 0;

export const listStates = (program: Program): Argument[] => program.arguments.filter((each) => each.firstValue);

export const takesShortBatches = (program: Program): boolean => program.arguments.some((each) => each.batched);

/** Returns the arguments as the caller counts them. The first stands for a table. */
export const listGivenArguments = (program: Program): readonly Argument[] =>
  program.description.table ? program.arguments.slice(0, 1) : program.arguments;

/** Returns the rows of one batch, if more are taken a batch at a time, and else 0. */
export function countBatchRows(program: Program): number {
  const rows = program.description.takes_any_rows ? program.arguments[0]!.shape[0]! : 0;
  return rows <= 1 || takesShortBatches(program) ? rows : 0;
}

/** Returns both names of an argument, if it has one of its own. */
export function formatArgument({ names }: Program, number: number): string {
  const name = names[number];
  return name && name !== `arg${number}` ? `arg${number} (${escapeUnprintable(name)})` : `arg${number}`;
}
