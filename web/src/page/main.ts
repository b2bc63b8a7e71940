/** The page: it connects, builds the forms from the bundle, and shows each call's progress, answer and traffic. */

import { formatNumber } from "../base/formatting.js";
import { connect, InputError, type Progress, type Remote, RowError, SlotwiseError, TokenError } from "../browser.js";
import { renderAnswer, renderValue } from "./answers.js";
import { create, find } from "./dom.js";
import { createArgumentSource, createTableSource, type Source } from "./sources.js";

const STAGES: Record<Progress["stage"], string> = {
  "making keys": "Making keys in this browser",
  "sending keys": "Sending the keys that let the server compute, but not decrypt",
  encrypting: "Encrypting your data",
  sending: "Sending the encrypted data",
  evaluating: "The server is computing on it",
  decrypting: "Decrypting the answer",
};

const { server, fingerprint } = document.body.dataset;
const keep = find<HTMLInputElement>("#keep");
const keepSetting = `slotwise keeps keys ${new URL(server!, location.href)} ${fingerprint}`;
const sentBefore = { keys: 0, data: 0 }; // by earlier connections

/** A browser sends no fragment, so a link can carry a token there. */
let token = new URLSearchParams(location.hash.slice(1)).get("token") ?? undefined;
let remote: Remote | undefined;
let sources: Record<"call" | "store", Source[]>;
/** The line of each row of the last call's file. */
let lines: readonly number[] = [];

async function open(): Promise<void> {
  showStatus("Loading the encryption library");
  const opened = await connect(server!, { token, fingerprint, keepKeys: keep.checked, onProgress: showProgress });
  const previous = remote;
  remote = opened;
  if (!previous) return buildForms(opened);
  for (const kind of ["keys", "data"] as const) sentBefore[kind] += previous.bytesSent[kind];
  if (!keep.checked) await previous.forgetKeys();
  await previous.close();
}

function buildForms({ program, isInvited }: Remote): void {
  sources = {
    call: program.columns.length
      ? [createTableSource(program)]
      : program.arguments.map((each) => createArgumentSource(each, program.takesAnyRows)),
    store: program.kept.map((each) => createArgumentSource(each, false)),
  };
  for (const [form, own] of Object.entries(sources))
    find(`#${form} .sources`).append(...own.map((each) => each.element));
  const hasStore = program.kept.length > 0;
  const shown = {
    login: false,
    call: true,
    store: hasStore,
    state: program.kept.some((each) => each.isState),
    keeping: !isInvited && !hasStore,
    invited: isInvited,
    lead: !isInvited,
  };
  for (const [id, isShown] of Object.entries(shown)) find(`#${id}`).hidden = !isShown;
}

async function ask(): Promise<void> {
  const given = await Promise.all(sources.call.map((each) => each.read()));
  lines = given[0]?.lines ?? [];
  const value = await remote!.call(...given.map((each) => each.value));
  if (remote!.isInvited) return showResult("Done", create("p", {}, "Your data is counted."));
  showResult("The answer", ...renderAnswer(value, remote!.program, lines));
}

/** Only the key opens what is stored, so it is kept from here on. */
async function store(): Promise<void> {
  const given = await Promise.all(sources.store.map((each) => each.read()));
  if (!keep.checked) await setKeeping(true);
  await remote!.store(...given.map((each) => each.value));
  const kept = "This browser keeps the only key to it. If you clear this site's data, nobody can open it.";
  showResult("Stored", create("p", {}, kept));
}

async function showState(): Promise<void> {
  const [value, { program }] = [await remote!.state(), remote!];
  const states = program.kept.filter((each) => each.isState);
  const values = states.length > 1 ? (value as (typeof value)[]) : [value];
  showResult(
    "The current value",
    ...states.flatMap(({ name }, at) => [create("h3", {}, name), ...renderValue(values[at]!, program, [])]),
  );
}

async function deleteStored(): Promise<void> {
  if (!confirm("Delete all that the server keeps for you? That cannot be undone.")) return;
  await remote!.delete();
  await setKeeping(false);
  showResult("Deleted", create("p", {}, "The server keeps nothing for you, and this browser keeps no key."));
}

/** The box shows what holds, so it changes back if the browser refuses. */
async function setKeeping(isWanted: boolean): Promise<void> {
  keep.checked = isWanted;
  try {
    await open();
  } catch (error) {
    keep.checked = !isWanted;
    throw error;
  }
  if (isWanted) localStorage.setItem(keepSetting, "yes");
  else localStorage.removeItem(keepSetting);
}

/** Runs one action at a time, and shows how it ends. */
async function perform(action: () => Promise<void>): Promise<void> {
  const controls = document.querySelectorAll<HTMLButtonElement>("form button, #keep");
  const before = remote?.bytesSent.data;
  lines = [];
  for (const each of controls) each.disabled = true;
  for (const id of ["#refusal", "#result"]) find(id).hidden = true;
  try {
    await action();
  } catch (error) {
    showRefusal(error, remote !== undefined && remote.bytesSent.data === before);
  }
  for (const each of controls) each.disabled = false;
  find("#status").hidden = true;
  showTraffic();
  if (!find("#refusal").hidden || !find("#result").hidden) find("#outcome").scrollIntoView({ block: "nearest" });
}

function showProgress({ stage, share, batch, batches }: Progress): void {
  const isForKeys = stage.endsWith("keys");
  const text = STAGES[stage] + (batches > 1 && !isForKeys ? ` (part ${batch + 1} of ${batches})` : "");
  showStatus(text, batches > 1 && !isForKeys ? batch / batches : stage === "evaluating" ? undefined : share);
  showTraffic();
}

function showStatus(text: string, share?: number): void {
  const [status, label, bar] = [find("#status"), find("#status span"), find<HTMLProgressElement>("progress")];
  if (label.textContent !== text) label.textContent = text;
  if (share === undefined) bar.removeAttribute("value");
  else bar.value = share;
  if (!status.hidden) return;
  status.hidden = false;
  status.scrollIntoView({ block: "nearest" });
}

function showResult(title: string, ...content: Node[]): void {
  find("#result").replaceChildren(create("h2", {}, title), ...content);
  find("#result").hidden = false;
}

function showRefusal(error: unknown, isUnsent: boolean): void {
  if (error instanceof TokenError && !remote) {
    find("#login").hidden = false;
    if (!token) return;
  }
  const refusal =
    error instanceof SlotwiseError ? error : new SlotwiseError(String(error), "This is a fault in slotwise.");
  const line = refusal instanceof RowError && lines[refusal.row];
  const cause = refusal instanceof RowError ? (line ? `in line ${line}, ` : "") + refusal.finding : refusal.cause;
  // A visitor knows an argument by its own name, and cannot compile anything.
  const names = new Map(
    [...(remote?.program.arguments ?? []), ...(remote?.program.kept ?? [])].map((each) => [
      `arg${each.number}`,
      each.name,
    ]),
  );
  const named = cause.replace(/'[^']*'|\barg\d+\b/g, (word) => names.get(word) ?? word);
  const isForAuthor = refusal instanceof InputError && /\b(compile|fit) /i.test(refusal.wayOut);
  const advice = [isForAuthor ? "" : refusal.wayOut, isUnsent ? "None of this data has left your browser." : ""];
  const title = refusal instanceof InputError ? "Refused" : "Failed";
  find("#refusal").replaceChildren(create("strong", {}, `${title}: `), `${named}.`, create("p", {}, advice.join(" ")));
  find("#refusal").hidden = false;
}

function showTraffic(): void {
  if (!remote) return;
  const [keys, data] = [sentBefore.keys + remote.bytesSent.keys, sentBefore.data + remote.bytesSent.data];
  const isAllSecret = remote.program.arguments.every((each) => each.isSecret);
  find("#traffic").textContent =
    keys + data
      ? `${formatBytes(keys + data)} have left this browser: ${formatBytes(keys)} of keys that cannot decrypt, ` +
        `and ${formatBytes(data)} of ${isAllSecret ? "encrypted data" : "data, encrypted unless it is marked above"}.`
      : "No keys and no data have left this browser.";
}

function formatBytes(count: number): string {
  const power = Math.min(Math.floor(Math.log10(Math.max(count / 0.9995, 1)) / 3), 3);
  return `${formatNumber(count / 1000 ** power, 3)} ${["bytes", "kB", "MB", "GB"][power]}`;
}

function listen(selector: string, type: string, action: () => Promise<void>): void {
  find(selector).addEventListener(type, (event) => {
    event.preventDefault();
    perform(action);
  });
}

listen("#login", "submit", () => {
  token = find<HTMLInputElement>("#token").value.trim();
  return open();
});
listen("#call", "submit", ask);
listen("#store", "submit", store);
listen("#state", "click", showState);
listen("#delete", "click", deleteStored);
listen("#keep", "change", () => setKeeping(keep.checked));
// A file that misses its place would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

find("#insecure").hidden = isSecureContext;
history.replaceState(null, "", location.pathname + location.search);
perform(async () => {
  // A browser that blocks storage throws here, and then nothing has been kept.
  keep.checked = await (async () => localStorage.getItem(keepSetting) !== null)().catch(() => false);
  await open();
});
