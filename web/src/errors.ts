/** The refusals. They mirror the Python package's: a cause, and then a way out. */

import type { Value } from "./types.js";

export class SlotwiseError extends Error {
  override name = "SlotwiseError";

  constructor(
    override readonly cause: string,
    readonly wayOut: string,
  ) {
    super(`${cause}\n${wayOut}`);
  }
}

/** The caller's arguments or options are at fault. */
export class InputError extends SlotwiseError {
  override name = "InputError";
}

/** One of a model's rows is at fault. Rows count from 0. */
export class RowError extends InputError {
  override name = "RowError";

  constructor(
    readonly row: number,
    /** The cause, without the row's number. */
    readonly finding: string,
    wayOut: string,
  ) {
    super(`in row ${row}, ${finding}`, wayOut);
  }
}

/** A bundle, a key or a message is damaged, forged, or for another program. */
export class FormatError extends SlotwiseError {
  override name = "FormatError";
}

/** The server or the engine has failed. */
export class BackendError extends SlotwiseError {
  override name = "BackendError";
}

/** An update of a State was sent, and no answer says whether it was counted. */
export class UnconfirmedError extends BackendError {
  override name = "UnconfirmedError";

  constructor(
    cause: string,
    /** Sends the same request again, and returns what the call would have. It counts once. */
    readonly retry: () => Promise<Value>,
  ) {
    super(
      `the update may have been counted, or not: ${cause}`,
      "Do not call again, which could count it twice. Send the same request, which counts once: error.retry().",
    );
  }
}

/** The server wants a token, or another one. */
export class TokenError extends InputError {
  override name = "TokenError";
}

/** Throws unless something that must hold of a bundle does. */
export function verify(holds: unknown, what: string): asserts holds {
  if (!holds) throw new Error(`there is a fault in ${what}`);
}
