"""Locks an empty file against other processes. It uses SQLite's lock, which is on every system."""

from __future__ import annotations

import sqlite3


def try_lock(connection: sqlite3.Connection) -> bool:
    """Takes the lock, or returns False after the connection's timeout. Closing it, or dying, frees the lock."""
    try:
        connection.execute("PRAGMA journal_mode = OFF")
        connection.execute("BEGIN EXCLUSIVE")
    except sqlite3.OperationalError as error:
        if error.sqlite_errorcode != sqlite3.SQLITE_BUSY:
            raise
        return False
    return True
