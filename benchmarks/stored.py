"""Searches encrypted tables that the server keeps, on one thread. Exits 1 if a result is wrong or a limit is passed.

python -m benchmarks.stored [--rows 50000] [--large 500000] [--folder FOLDER]

First a count and a fetch run in one process. Then the count runs at both sizes through `slotwise serve --data`, with a
client that stores a memory-mapped file. The large table takes 8 GB of the folder's disk. `--large 0` leaves it out.
"""

from __future__ import annotations

import argparse
import sys
import tempfile
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import psutil

import slotwise as sw
from benchmarks.processes import run_apart
from tests.support import jobs
from tests.support.served import serving
from tests.support.suites import build, describe_mismatch

WIDTH, QUERIES = 128, 3
MOST_MEMORY = 4e9  # of the server, in bytes
MOST_SLOWDOWN = 1.2  # of the time for each row, from the smaller table to the larger


@contextmanager
def watch_memory(process: psutil.Process) -> Iterator[dict[str, int]]:
    """Follows the peak bytes of a process with its children: all that are resident, and those that no file backs."""
    peaks, done = {"resident": 0, "private": 0}, threading.Event()

    def watch() -> None:
        while not done.wait(0.05):
            with suppress(psutil.NoSuchProcess):
                usages = [each.memory_info() for each in (process, *process.children(recursive=True))]
                peaks["resident"] = max(peaks["resident"], sum(each.rss for each in usages))
                peaks["private"] = max(peaks["private"], sum(each.rss - each.shared for each in usages))

    (thread := threading.Thread(target=watch)).start()
    try:
        yield peaks
    finally:
        done.set()
        thread.join()


def time_call(call: Callable[[], Any]) -> tuple[float, Any]:
    start = time.perf_counter()
    result = call()
    return time.perf_counter() - start, result


def search_in_one_process(rows: int, payloads: bool) -> None:
    case = jobs.stored_table(rows, WIDTH, payloads)
    compile_s, program = time_call(partial(build, case))
    client, times = program.client(), []
    server = program.server(keys := client.evaluation_keys(), threads=1)
    server.store(table := client.encrypt(**{f"arg{at}": each for at, each in enumerate(case.draw(0)[:-1])}))
    for inputs in map(case.draw, range(QUERIES)):
        seconds, result = time_call(partial(server.run, request := client.encrypt(query=inputs[-1])))
        times.append(seconds)
        assert not describe_mismatch(case, inputs, client.decrypt(result))
    sizes = {"keys": keys, "table": table, "request": request, "result": result}
    task = "fetch" if payloads else "count"
    print(
        f"{task} of {rows:,}: compile {compile_s:.1f} s, server {1e3 * min(times):,.0f} ms,",
        ", ".join(f"{name} {len(data) / 1e6:,.1f} MB" for name, data in sizes.items()),
        flush=True,
    )


def prepare(rows: int, folder: Path) -> None:
    """Saves the program, its table, and some queries with their counts."""
    case = jobs.stored_table(rows, WIDTH)
    with watch_memory(psutil.Process()) as peaks:
        seconds, program = time_call(partial(build, case))
    program.save(folder / "compiled")
    calls = [*map(case.draw, range(QUERIES))]
    np.save(folder / "table.npy", calls[0][0])
    np.savez(
        folder / "calls.npz", queries=[each[1] for each in calls], counts=[case.expected(each)[0] for each in calls]
    )
    print(f"count of {rows:,} over HTTP: compile {seconds:.1f} s in {peaks['resident'] / 1e6:,.0f} MB", flush=True)


def store_and_query(url: str, folder: Path) -> float:
    """Returns the seconds of the fastest query, with its request made and its result not yet decrypted."""
    calls, times = np.load(folder / "calls.npz"), []
    with watch_memory(psutil.Process()) as peaks, sw.connect(url) as remote:
        remote.client.save(folder / "secret_key")
        storing, _ = time_call(partial(remote.store, table=np.load(folder / "table.npy", mmap_mode="r")))
        for query, count in zip(calls["queries"], calls["counts"], strict=True):
            seconds, result = time_call(partial(remote.run, remote.client.encrypt(query=query)))
            times.append(seconds)
            assert remote.client.decrypt(result) == count
    resident, private = (each / 1e6 for each in peaks.values())
    print(f"  store {storing:.0f} s, queries {', '.join(f'{1e3 * each:,.0f}' for each in times)} ms")
    print(f"  client: at most {resident:,.0f} MB resident, {private:,.0f} MB of it not from files", flush=True)
    return min(times)


def search_over_http(rows: int, parent: Path | None) -> tuple[float, int]:
    """Returns the seconds of a query, and the server's peak resident bytes."""
    with tempfile.TemporaryDirectory(dir=parent) as name:
        run_apart(prepare, rows, folder := Path(name))
        program = sw.load(folder / "compiled")
        with serving(folder, "--data", "data", program=program) as (url, process), watch_memory(process) as peaks:
            seconds = run_apart(store_and_query, url, folder)
            on_disk = sum(path.stat().st_size for path in (folder / "data").rglob("*") if path.is_file())
    print(f"  server: at most {peaks['resident'] / 1e6:,.0f} MB resident, and {on_disk / 1e6:,.0f} MB on disk")
    return seconds, peaks["resident"]


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("--rows", type=int, default=50_000)
    parser.add_argument("--large", type=int, default=500_000)
    parser.add_argument("--folder", type=Path, help="for the files, by default the system's temporary one")
    options = parser.parse_args()
    for payloads in (False, True):
        run_apart(search_in_one_process, options.rows, payloads)
    if not options.large:
        return 0
    (small, _), (large, memory) = (search_over_http(rows, options.folder) for rows in (options.rows, options.large))
    more = options.large / options.rows
    print(f"{more:g} times the rows take {large / small:.1f} times as long")
    return 0 if memory < MOST_MEMORY and large / small <= MOST_SLOWDOWN * more else 1


if __name__ == "__main__":
    sys.exit(main())
