/** What the package exports besides `connect`, which each platform has its own of. */

export {
  BackendError,
  FormatError,
  InputError,
  RowError,
  SlotwiseError,
  TokenError,
  UnconfirmedError,
} from "./errors.js";
export { DataFrame } from "./program/frames.js";
export type * from "./types.js";
