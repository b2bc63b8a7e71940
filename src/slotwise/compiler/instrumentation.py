"""Times the stages of a compilation, and keeps the IR after those that were asked for."""

from __future__ import annotations

import time
from collections import defaultdict
from collections.abc import Collection, Hashable, Iterator
from contextlib import contextmanager

from xdsl.dialects.builtin import ModuleOp
from xdsl.ir import Operation
from xdsl.passes import ModulePass

from slotwise.base.progress import show_progress
from slotwise.compiler.ir.dialects.syntax import context, to_text


class PassRecorder:
    """Records the time of each stage, and the IR after those that are to be printed.

    The last stages run once for each candidate. All runs are timed, but the IR of only one is kept.
    """

    def __init__(self, printed: Collection[str] = ()) -> None:
        self.seconds: dict[str, list[float]] = defaultdict(list)  # of each run of each stage
        self._printed = printed
        self._texts: dict[Hashable, list[str]] = {None: []}  # by candidate. Under None is the IR before the search.
        self._candidate: Hashable = None  # the last one, or in the end the winner
        self.attempt: PassRecorder | None = None  # of the last attempt, or in the end of the one that was taken

    @property
    def texts(self) -> list[str]:
        """The IR to print: that from before the search, then the winner's, or the last candidate's if none won."""
        later = self.attempt.texts if self.attempt else self._texts[self._candidate] if self._candidate else []
        return self._texts[None] + later

    def start_attempt(self) -> PassRecorder:
        """Returns the recorder for one run of all the remaining stages. Its times are added to these."""
        self.attempt = PassRecorder(self._printed)
        self.attempt.seconds = self.seconds
        return self.attempt

    def start_candidate(self, candidate: Hashable) -> None:
        """Files the IR of the stages that follow under this candidate."""
        self._candidate, self._texts[candidate] = candidate, []

    def keep_candidate(self, winner: Hashable) -> None:
        """Drops the IR of every other candidate."""
        self._candidate, self._texts = winner, {key: self._texts[key] for key in (None, winner)}

    @contextmanager
    def time_stage(self, stage: str) -> Iterator[None]:
        """Times its body as one run of the stage, and shows the stage as the work in progress."""
        start = time.perf_counter()
        try:
            with show_progress(f"  {stage}"):
                yield
        finally:
            self.seconds[stage].append(time.perf_counter() - start)

    def record_ir(self, stage: str, op: Operation) -> None:
        """Keeps the IR as it is after the stage, if that was asked for."""
        if stage in self._printed:
            self._texts[self._candidate].append(f"// ----- IR after {stage} -----\n{to_text(op)}")

    def run_pass(self, module_pass: ModulePass, module: ModuleOp) -> None:
        """Runs a pass as a stage of its own."""
        with self.time_stage(module_pass.name):
            module_pass.apply(context(), module)
        self.record_ir(module_pass.name, module)
