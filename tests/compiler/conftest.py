import pytest

from tests.support.candidates import record_candidates


@pytest.fixture
def outcomes():
    """Each candidate that the test compiles, and what came of it."""
    with record_candidates() as recorded:
        yield recorded
