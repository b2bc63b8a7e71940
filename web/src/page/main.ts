/** The page: it connects, builds the forms from the bundle, and does what their buttons say. */

import {
  connect,
  type Progress,
  type Remote,
  TokenError,
  type Traffic,
  UnconfirmedError,
  type Value,
} from "../browser.js";
import { renderAnswer, renderValue } from "./answers.js";
import { create, createButton, find } from "./dom.js";
import {
  finishOutcome,
  hideResult,
  showProgress,
  showRefusal,
  showResult,
  showStatus,
  showTraffic,
  startOutcome,
} from "./outcome.js";
import { createArgumentSource, createTableSource, type Source } from "./sources.js";

const { server, fingerprint } = document.body.dataset;
const keep = find<HTMLInputElement>("#keep");
const keepSetting = `slotwise keeps keys ${new URL(server!, location.href)} ${fingerprint}`;
const sentBefore = { keys: 0, data: 0 }; // by earlier connections

/** A browser sends no fragment, so a link can carry a token there. */
let token = new URLSearchParams(location.hash.slice(1)).get("token") ?? undefined;
let remote: Remote | undefined;
let sources: Record<"call" | "store", Source[]>;
/** What the setting was when `remote` was opened. Each key that is kept gets a new one. */
let setting: string | null = null;
/** The line of each of a model's rows, in the last call's file. */
let lines: readonly number[] = [];
/** Whether the last action has read a form, and encrypted nothing. The count of bytes may miss a broken upload. */
let isUnsent = false;

async function open(): Promise<void> {
  showStatus("Loading the encryption library");
  const opened = await connect(server!, { token, fingerprint, keepKeys: keep.checked, onProgress });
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

async function readForm(form: "call" | "store"): Promise<{ values: unknown[]; notes: Node[] }> {
  isUnsent = true;
  const given = await Promise.all(sources[form].map((each) => each.read()));
  lines = remote!.program.takesAnyRows ? (given[0]?.lines ?? []) : [];
  const notes = given.flatMap(({ note }) => (note ? [create("p", { className: "note" }, note)] : []));
  return { values: given.map((each) => each.value), notes };
}

async function ask(): Promise<void> {
  const { values, notes } = await readForm("call");
  await followOtherTabs();
  showAnswer(await remote!.call(...values), notes);
}

function showAnswer(value: Value, notes: readonly Node[] = []): void {
  if (remote!.isInvited) showResult("Done", create("p", {}, "Your data is counted."), ...notes);
  else showResult("The answer", ...renderAnswer(value, remote!.program, lines), ...notes);
}

/** Only the key opens what is stored, so it is kept from here on. */
async function store(): Promise<void> {
  const { values, notes } = await readForm("store");
  await followOtherTabs();
  if (!keep.checked) await setKeeping(true);
  await remote!.store(...values);
  const kept = "This browser keeps the only key to it. If you clear this site's data, nobody can open it.";
  showResult("Stored", create("p", {}, kept), ...notes);
}

async function showState(): Promise<void> {
  await followOtherTabs();
  const [value, { program }] = [await remote!.state(), remote!];
  const states = program.kept.filter((each) => each.isState);
  const values = states.length > 1 ? (value as Value[]) : [value];
  showResult(
    "The current value",
    ...states.flatMap(({ name }, at) => [create("h3", {}, name), ...renderValue(values[at]!, program, [])]),
  );
}

async function deleteStored(): Promise<void> {
  if (!confirm("Delete all that the server keeps for you? That cannot be undone.")) return;
  await followOtherTabs();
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
  if (isWanted) localStorage.setItem(keepSetting, readSetting() ?? `${Date.now()}`);
  else localStorage.removeItem(keepSetting);
  setting = readSetting();
}

/** Connects, unless it is connected with the key that is kept now. Another tab may have made one, or forgotten it. */
async function followOtherTabs(): Promise<void> {
  const current = readSetting();
  if (remote && current === setting) return;
  keep.checked = current !== null;
  await open();
  setting = current;
}

function readSetting(): string | null {
  try {
    return localStorage.getItem(keepSetting);
  } catch {
    return null; // a browser that blocks storage has kept nothing
  }
}

/** Runs one action at a time, and shows how it ends. */
async function perform(action: () => Promise<void>): Promise<void> {
  const controls = document.querySelectorAll<HTMLButtonElement>("form button, fieldset, #keep");
  const focused = document.activeElement as HTMLElement | null;
  [lines, isUnsent] = [[], false];
  for (const each of controls) each.disabled = true;
  startOutcome();
  await action().catch(refuse);
  for (const each of controls) each.disabled = false;
  focused?.focus({ preventScroll: true }); // which disabling it has taken away
  if (remote) showTraffic(countSent(), remote);
  finishOutcome();
}

function refuse(error: unknown): void {
  if (error instanceof TokenError && !remote) {
    find("#login").hidden = false;
    if (!token) return;
  }
  if (!(error instanceof UnconfirmedError)) {
    showRefusal(error, { remote, lines, isUnsent });
    return;
  }
  const again = createButton("Send it again", () => perform(async () => showAnswer(await error.retry())));
  const wayOut = create("p", { className: "actions" }, "Asking anew could count it twice. This counts it once:", again);
  showRefusal(error, { remote, lines, isUnsent: false }, wayOut);
}

function onProgress(progress: Progress): void {
  isUnsent = false;
  showProgress(progress);
  showTraffic(countSent(), remote!);
}

function countSent(): Traffic {
  const { keys = 0, data = 0 } = remote?.bytesSent ?? {};
  return { keys: sentBefore.keys + keys, data: sentBefore.data + data };
}

function listen(selector: string, type: string, action: () => Promise<void>): void {
  find(selector).addEventListener(type, (event) => {
    event.preventDefault();
    perform(action);
  });
}

listen("#login", "submit", () => {
  token = find<HTMLInputElement>("#token").value.trim();
  return followOtherTabs();
});
listen("#call", "submit", ask);
listen("#store", "submit", store);
listen("#state", "click", showState);
listen("#delete", "click", deleteStored);
listen("#keep", "change", () => setKeeping(keep.checked));
find("main").addEventListener("input", hideResult);
// A link that differs only in its token does not load the page again by itself.
addEventListener("hashchange", () => location.reload());
// A file that misses its place would replace the page.
for (const type of ["dragover", "drop"]) addEventListener(type, (event) => event.preventDefault());

find("#insecure").hidden = isSecureContext;
history.replaceState(null, "", location.pathname + location.search);
perform(followOtherTabs);
