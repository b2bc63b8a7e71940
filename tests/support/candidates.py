"""Shows a test which candidates the search compiles."""

from contextlib import contextmanager

import pytest

from slotwise.compiler import pipeline


@contextmanager
def record_candidates():
    """Yields a list, which gains each candidate that is compiled, with what came of it."""
    outcomes, compile_candidate = [], pipeline.compile_candidate

    def record(program, candidate, *options):
        outcomes.append((candidate, outcome := compile_candidate(program, candidate, *options)))
        return outcome

    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(pipeline, "compile_candidate", record)
        yield outcomes
