"""Sizes, durations and counts as people read them."""

from slotwise.base.formatting import format_bytes, format_count, format_duration


def test_numbers_read_well():
    assert [*map(format_bytes, (0, 999, 999.9, 1536, 2.5e9, 3e12))] == [
        "0 B",
        "999 B",
        "1 kB",
        "1.54 kB",
        "2.5 GB",
        "3000 GB",
    ]
    assert [*map(format_duration, (0, 0.0123, 999.9, 9e4))] == ["0 ms", "0.0123 ms", "1 s", "1.5 min"]
    assert [format_count(count, "slot") for count in (1, 2048)] == ["1 slot", "2,048 slots"]
