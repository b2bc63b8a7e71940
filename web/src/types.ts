/** The types of the package's public interface. docs/guides/browser.md describes it. */

/** An integer is a bigint only from 2^53 on. `null` is a missing value. */
export type Cell = number | bigint | boolean | string | null;

/** Nested lists, as `tolist()` gives them in Python. A data frame is a list with an object for each row. */
export type Value = Cell | Value[] | { [column: string]: Cell };

export interface Options {
  /** The server's token, or an invitation. */
  readonly token?: string | undefined;
  /** What `exportKey` gave or Python's `client.save` wrote, in place of a new key. */
  readonly secretKey?: Uint8Array | undefined;
  /** Keeps the keys in the browser's IndexedDB, and takes those that are kept there already. */
  readonly keepKeys?: boolean | undefined;
  /** The program's fingerprint, in hexadecimal. Any other program is refused. */
  readonly fingerprint?: string | undefined;
  /** The most seconds for which the server may be silent, or away. */
  readonly timeout?: number | undefined;
  readonly onProgress?: ((progress: Progress) => void) | undefined;
}

export interface Progress {
  readonly stage: "making keys" | "sending keys" | "encrypting" | "sending" | "evaluating" | "decrypting";
  /** From 0 to 1, within the stage. */
  readonly share: number;
  /** Which of a model's batches it is at, from 0, and how many there are. */
  readonly batch: number;
  readonly batches: number;
}

/** The bytes in the bodies of all the requests so far. */
export interface Traffic {
  readonly keys: number;
  readonly data: number;
}

export interface Remote {
  readonly program: ProgramInfo;
  readonly bytesSent: Traffic;
  /** The bytes of the evaluation keys, which the first call makes and sends unless the server has them. */
  readonly keyBytes: number;
  /** Whether its token is an invitation, so that it encrypts for someone else's key. */
  readonly isInvited: boolean;
  /**
   * Encrypts the arguments, has the server run the program, and decrypts what it returns. An invited party gets null.
   *
   * It takes the arguments in order, or one object with their names. A model of a table takes that table.
   */
  call(...values: unknown[]): Promise<Value>;
  /** Has the server keep Stored and State arguments: all in order, or some in an object with their names. */
  store(...values: unknown[]): Promise<void>;
  /** Returns the current value of the State, or a list if there are several. */
  state(): Promise<Value>;
  /** Removes all that the server keeps for this key. */
  delete(): Promise<void>;
  /** Returns the secret key, as the file that Python's `client.save` writes. */
  exportKey(): Uint8Array;
  /** Removes the keys that `keepKeys` has put in IndexedDB. */
  forgetKeys(): Promise<void>;
  /** Frees the server's memory, and ends the worker. */
  close(): Promise<void>;
}

/** What a form needs to know of a program. Its names are the program's author's, so show them only as text. */
export interface ProgramInfo {
  readonly fingerprint: string;
  /** Those of a call. A model of a table has `columns` in their place. */
  readonly arguments: readonly ArgumentInfo[];
  /** Those that `store` takes. There are none unless this client can have the server keep them. */
  readonly kept: readonly ArgumentInfo[];
  readonly columns: readonly ColumnInfo[];
  /** Whether a table's columns have names of their own. If not, a list of rows gives them by position. */
  readonly hasColumnNames: boolean;
  /** Whether it is a model, which takes any number of rows and gives a result for each. */
  readonly takesAnyRows: boolean;
  readonly returnsSeveral: boolean;
  /** The names of the classes, if the program gives a probability for each. */
  readonly classNames: readonly string[];
  readonly stats: Readonly<Record<string, number | string>>;
}

export interface ArgumentInfo {
  /** Its own name, or else `arg0`, `arg1` and so on. */
  readonly name: string;
  /** Its position among all the program's arguments, by which refusals call it. */
  readonly number: number;
  readonly shape: readonly number[];
  readonly dtype: string;
  /** If not, it is sent in the clear. */
  readonly isSecret: boolean;
  readonly isState: boolean;
  /** The names along its last axis, if it was compiled from a table with a header. */
  readonly header: readonly string[];
  /** Returns the bounds of the element with this row-major number. */
  findBounds(element: number): readonly [low: number | bigint, high: number | bigint];
}

export interface ColumnInfo {
  readonly name: string;
  readonly isRead: boolean;
  /** Set if it holds numbers. An end is infinite if the model takes any. */
  readonly bounds: readonly [low: number, high: number] | undefined;
  readonly categories: readonly Cell[];
  readonly takesOthers: boolean;
  readonly mayBeMissing: boolean;
}
