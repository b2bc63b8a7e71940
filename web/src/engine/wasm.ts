/** Runs the engine's WebAssembly module, which is Go's build for WASI. A worker calls this. */

import { type Bytes, decodeText } from "../base/frames.js";

interface Exports {
  memory: WebAssembly.Memory;
  _initialize(): void;
  reserve(size: number): number;
  answer(): number;
  reply_size(): number;
}

const [SUCCESS, BAD_DESCRIPTOR] = [0, 8];
const MOST_RANDOM_BYTES = 65536; // that one call of getRandomValues gives

/** Returns a function that answers one message. It throws if the engine has died, as it does without memory. */
export async function startEngine(code: Bytes): Promise<(message: Bytes) => Bytes> {
  const module = await WebAssembly.compile(code);
  // Go's addresses are unsigned, and JavaScript gets them signed.
  const view = (address: number, size: number) => new Uint8Array(engine.memory.buffer, address >>> 0, size >>> 0);
  const words = () => new DataView(engine.memory.buffer);
  let printed = "";
  const reportNone = (count: number, size: number) => {
    for (const address of [count, size]) view(address, 4).fill(0);
    return SUCCESS;
  };
  // The engine needs only randomness and a clock. Ready-made WASI shims may fall back on Math.random, which keys cannot.
  const system: Record<string, (...values: never[]) => number> = {
    random_get(address: number, size: number) {
      for (let at = 0; at < size; at += MOST_RANDOM_BYTES) {
        crypto.getRandomValues(view(address + at, Math.min(size - at, MOST_RANDOM_BYTES)));
      }
      return SUCCESS;
    },
    clock_time_get(_clock: number, _precision: bigint, address: number) {
      words().setBigUint64(address >>> 0, BigInt(Math.round((performance.timeOrigin + performance.now()) * 1e6)), true);
      return SUCCESS;
    },
    /** Takes only the first buffer, as a partial write may. */
    fd_write(_file: number, buffers: number, _count: number, written: number) {
      const [address, size] = [0, 4].map((at) => words().getUint32((buffers >>> 0) + at, true)) as [number, number];
      printed += decodeText(view(address, size));
      words().setUint32(written >>> 0, size, true);
      return SUCCESS;
    },
    proc_exit() {
      throw new Error("it has exited");
    },
    args_sizes_get: reportNone,
    environ_sizes_get: reportNone,
    sched_yield: () => SUCCESS,
    poll_oneoff: () => SUCCESS,
  };
  const imports = WebAssembly.Module.imports(module).map(({ name }) => [name, system[name] ?? (() => BAD_DESCRIPTOR)]);
  const instance = await WebAssembly.instantiate(module, { wasi_snapshot_preview1: Object.fromEntries(imports) });
  const engine = instance.exports as unknown as Exports;
  engine._initialize();
  return (message) => {
    try {
      view(engine.reserve(message.length), message.length).set(message);
      return view(engine.answer(), engine.reply_size()).slice();
    } catch (error) {
      throw new Error(printed.split("\n")[0] || String(error));
    }
  };
}
