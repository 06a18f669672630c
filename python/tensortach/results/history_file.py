"""The history's SQLite file: its schema, and its transactions. A bad file is never changed."""

import sqlite3
import zlib
from collections.abc import Iterator
from contextlib import closing, contextmanager
from pathlib import Path

from tensortach.base.errors import InputError, one_line
from tensortach.base.files import home_folder

VERSION = 1

_APPLICATION_ID = int.from_bytes(b"tach", "big")
_LOCK_WAIT_S = 60
# A reader checks all of a store up to this size. In a larger one it checks only what it reads.
_CHECKED_WHOLE_BYTES = 32 << 20
# Decoding a damaged value raises these. In a writer, only the first is the store's fault.
_UNDECODABLE = (sqlite3.Error, zlib.error, ValueError, KeyError, TypeError)

# A listing reads the short rows of `runs` and `results`, and never a record.
_SCHEMA = f"""
CREATE TABLE projects (
    id INTEGER PRIMARY KEY, name TEXT NOT NULL, folder TEXT NOT NULL, first_commit TEXT, origin TEXT
);
CREATE TABLE runs (
    id INTEGER PRIMARY KEY, project INTEGER NOT NULL REFERENCES projects, machine TEXT NOT NULL,
    created TEXT NOT NULL, sha TEXT, dirty INTEGER NOT NULL,
    seconds INTEGER NOT NULL, depth INTEGER NOT NULL, subject TEXT
);
CREATE INDEX runs_by_commit ON runs (sha);
CREATE TABLE benchmarks (id INTEGER PRIMARY KEY, name TEXT NOT NULL UNIQUE);
CREATE TABLE results (
    run INTEGER NOT NULL REFERENCES runs, benchmark INTEGER NOT NULL REFERENCES benchmarks,
    timing TEXT NOT NULL, PRIMARY KEY (run, benchmark)
);
CREATE TABLE records (run INTEGER PRIMARY KEY REFERENCES runs, record BLOB NOT NULL);
PRAGMA application_id = {_APPLICATION_ID};
PRAGMA user_version = {VERSION}
"""


def location() -> Path:
    return home_folder() / "history.sqlite"


@contextmanager
def reading() -> Iterator[sqlite3.Connection]:
    """Open a consistent snapshot of the store, or an empty one if there is no file."""
    path = location()
    with _explained(path, _UNDECODABLE):
        if path.exists():
            # Not read-only: SQLite must be able to undo what a killed writer left half done.
            with _connect(path, "rw") as store:
                store.execute("BEGIN")
                if _has_schema(store, path):
                    if path.stat().st_size <= _CHECKED_WHOLE_BYTES:
                        _check_pages(store)
                    yield store
                    return
        with closing(sqlite3.connect(":memory:")) as empty:
            empty.executescript(_SCHEMA)
            yield empty


@contextmanager
def writing() -> Iterator[sqlite3.Connection]:
    """Open one transaction, which is on disk when the block ends, or else is rolled back."""
    path = location()
    with _explained(path):
        path.parent.mkdir(parents=True, exist_ok=True)
        with _connect(path, "rwc") as store:
            store.execute("PRAGMA synchronous = EXTRA")
            store.execute("BEGIN IMMEDIATE")
            if _has_schema(store, path):
                _check_pages(store)
            else:
                for statement in _SCHEMA.split(";"):
                    store.execute(statement)
            yield store
            store.execute("COMMIT")


def _connect(path: Path, mode: str) -> closing[sqlite3.Connection]:
    address = f"{path.as_uri()}?mode={mode}"
    return closing(sqlite3.connect(address, timeout=_LOCK_WAIT_S, isolation_level=None, uri=True))


def _has_schema(store: sqlite3.Connection, path: Path) -> bool:
    """Return whether the store has its schema. A first writer starts from an empty file."""
    (owner,) = store.execute("PRAGMA application_id").fetchone()
    (version,) = store.execute("PRAGMA user_version").fetchone()
    if version > VERSION:
        raise InputError(
            f"the history {path} has version {version}, and this tensortach knows up to {VERSION}: "
            "upgrade it, or set TENSORTACH_HOME to another folder"
        )
    if (owner, version) == (_APPLICATION_ID, VERSION):
        store.execute("SELECT 1 FROM projects, runs, benchmarks, results, records LIMIT 0")
        return True
    # SQLite takes a file of one byte for an empty one.
    if path.stat().st_size:
        raise sqlite3.DatabaseError("it is not a history of tensortach")
    return False


def _check_pages(store: sqlite3.Connection) -> None:
    (finding,) = store.execute("PRAGMA quick_check(1)").fetchone()
    if finding != "ok":
        raise sqlite3.DatabaseError(finding)


@contextmanager
def _explained(
    path: Path, damage: tuple[type[Exception], ...] = (sqlite3.Error,)
) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except OSError as error:
        raise InputError(f"cannot use the history {path}: {error.strerror or error}") from error
    except damage as error:
        is_damage = str(error).startswith(("no such", "Could not decode", "unsupported"))
        if isinstance(error, sqlite3.OperationalError) and not is_damage:
            raise InputError(f"cannot use the history {path}: {one_line(error)}") from error
        raise InputError(
            f"the history {path} is damaged ({one_line(error, 100)}), and is left as it is: "
            "move it away, or set TENSORTACH_HOME to another folder"
        ) from error
