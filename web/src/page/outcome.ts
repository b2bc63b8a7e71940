/** The foot of the page: the progress of an action, its result or its refusal, and the bytes that have been sent. */

import { formatNumber } from "../base/formatting.js";
import { InputError, type Progress, type Remote, RowError, SlotwiseError, type Traffic } from "../browser.js";
import { ReadingError } from "./cells.js";
import { create, find } from "./dom.js";

const STAGES: Record<Progress["stage"], string> = {
  "making keys": "Making keys in this browser",
  "sending keys": "Sending the keys that let the server compute, but not decrypt",
  encrypting: "Encrypting your data",
  sending: "Sending the encrypted data",
  evaluating: "The server is computing on it",
  decrypting: "Decrypting the answer",
};

/** What a visitor can do, where the server's own way out names Python or the shell. */
const WAYS_OUT: readonly [cause: RegExp, wayOut: string][] = [
  [/^arg\d+.* been stored$/, 'Fill in the first form, and press "Encrypt and store".'],
  [/^this is a [\w ]+ for the program \w+, not for/, "The server has another program now. Load this page again."],
];

/** How the client starts a refusal of rows: `in row 0`, `in rows 1, 2 and 5`, or `among rows 0 to 7`. */
const ROWS_AT_FAULT = /^(?:in|among) (?:every )?rows? .*?(?=, \D)/;

/** What a refusal is about. */
export interface Attempt {
  readonly remote: Remote | undefined;
  /** The line of each of a model's rows, in its file. */
  readonly lines: readonly number[];
  readonly isUnsent: boolean;
}

export function startOutcome(): void {
  for (const id of ["#refusal", "#result"]) find(id).hidden = true;
}

/** An answer must not stand under data that it is not for. */
export function hideResult(): void {
  find("#result").hidden = true;
}

export function finishOutcome(): void {
  find("#status").hidden = true;
  if (!find("#refusal").hidden || !find("#result").hidden) find("#outcome").scrollIntoView({ block: "nearest" });
}

export function showProgress({ stage, share, batch, batches }: Progress): void {
  if (batches > 1 && !stage.endsWith("keys")) showStatus(`Asking for part ${batch + 1} of ${batches}`, batch / batches);
  else showStatus(STAGES[stage], stage === "evaluating" ? undefined : share);
}

/** Without a share, the bar only shows that something is going on. */
export function showStatus(text: string, share?: number): void {
  const [status, label, bar] = [find("#status"), find("#status span"), find<HTMLProgressElement>("progress")];
  if (label.textContent !== text) label.textContent = text;
  if (share === undefined) bar.removeAttribute("value");
  else bar.value = share;
  if (!status.hidden) return;
  status.hidden = false;
  status.scrollIntoView({ block: "nearest" });
}

export function showResult(title: string, ...content: Node[]): void {
  find("#result").replaceChildren(create("h2", {}, title), ...content);
  find("#result").hidden = false;
}

export function showRefusal(error: unknown, attempt: Attempt, wayOut?: Node): void {
  const refusal = error instanceof SlotwiseError ? error : new SlotwiseError(String(error), "Please report this.");
  const advice = create("p", {}, WAYS_OUT.find(([cause]) => cause.test(refusal.cause))?.[1] ?? refusal.wayOut);
  // The client's way out of a value that it refuses is mostly for whoever compiles the program.
  const isForAuthor = attempt.isUnsent && refusal instanceof InputError && !(refusal instanceof ReadingError);
  find("#refusal").replaceChildren(
    create("strong", {}, refusal instanceof InputError ? "Refused: " : "Failed: "),
    `${describeCause(refusal, attempt)}.`,
    attempt.isUnsent ? create("p", {}, "None of this data has left your browser.") : "",
    wayOut ?? (isForAuthor ? create("details", {}, create("summary", {}, "What can be done"), advice) : advice),
  );
  find("#refusal").hidden = false;
}

export function showTraffic({ keys, data }: Traffic, { program, keyBytes }: Remote): void {
  const isAllSecret = program.arguments.every((each) => each.isSecret);
  const parts = [
    keys && `${formatBytes(keys)} of keys that cannot decrypt`,
    data && `${formatBytes(data)} of ${isAllSecret ? "encrypted data" : "data, encrypted unless it is marked above"}`,
  ];
  const forecast = keyBytes ? ` A first question also sends ${formatBytes(keyBytes)} of keys.` : "";
  find("#traffic").textContent =
    keys + data
      ? `${formatBytes(keys + data)} have left this browser: ${parts.filter(Boolean).join(", and ")}.`
      : `No keys and no data have left this browser.${forecast}`;
}

/** A visitor knows a row by its line in the file, and an argument by its own name. */
function describeCause(refusal: SlotwiseError, { remote, lines }: Attempt): string {
  const toLines = (rows: string) => rows.replace("row", "line").replace(/\d+\b(?! more)/g, (row) => `${lines[+row]}`);
  const typed = refusal instanceof RowError ? refusal.finding : refusal.cause;
  const cause = lines.length ? refusal.cause.replace(ROWS_AT_FAULT, toLines) : typed;
  const known = remote ? [...remote.program.arguments, ...remote.program.kept] : [];
  const names = new Map(known.map(({ number, name }) => [`arg${number}`, name]));
  return cause.replace(/'[^']*'|\b(arg\d+)(?: \(\w+\))?/g, (text, word) => names.get(word) ?? text);
}

function formatBytes(count: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(count / 0.9995, 1)) / 3), 3);
  return `${formatNumber(count / 1000 ** power, 3)} ${["bytes", "kB", "MB", "GB"][power]}`;
}
