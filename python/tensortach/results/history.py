"""Stores runs, and finds them again by commit. `trends.py` lists them."""

import contextlib
import json
import re
import sqlite3
import time
import zlib
from typing import Any

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.base.files import StrPath
from tensortach.results import history_file
from tensortach.results.record import Machine, Run
from tensortach.results.timing import timings


def store(record: Run, folder: StrPath | None = None) -> None:
    """Add a run to the project that `folder` is in, by default the current folder."""
    project, commit = git.project(folder), git.Commit(int(time.time()), 0, "")
    if sha := record["git"]["sha"]:
        with contextlib.suppress(git.GitError):
            commit = git.commit(sha, folder)
    with history_file.writing() as history:
        add(history, record, project, commit)


def check() -> None:
    """Refuse an unusable store now, rather than after the benchmarks have run."""
    with history_file.writing():
        pass


def add(history: sqlite3.Connection, record: Run, project: git.Project, commit: git.Commit) -> None:
    run = history.execute(
        "INSERT INTO runs VALUES (NULL, ?, ?, ?, ?, ?, ?, ?, ?)",
        (
            _project_id(history, project),
            machine_name(record["machine"]),
            record["created"],
            record["git"]["sha"],
            bool(record["git"]["dirty"]),
            commit.seconds,
            commit.depth,
            _storable(commit.subject) or None,
        ),
    ).lastrowid
    packed = zlib.compress(json.dumps(record, separators=(",", ":")).encode())
    history.execute("INSERT INTO records VALUES (?, ?)", (run, packed))
    for name, timing in timings(record).items():
        history.execute("INSERT OR IGNORE INTO benchmarks VALUES (NULL, ?)", (_storable(name),))
        history.execute(
            "INSERT OR REPLACE INTO results SELECT ?, id, ? FROM benchmarks WHERE name = ?",
            (run, json.dumps(timing._asdict(), separators=(",", ":")), _storable(name)),
        )


def machine_name(machine: Machine) -> str:
    """Name a machine by its hardware, since CI changes the host name with every job."""
    count, gpu = machine["logical_cpus"], machine["gpu"]
    parts = [machine["cpu"], machine["architecture"], f"{count} CPU{'s' * (count != 1)}"]
    parts += [gpu["name"] if gpu else None, machine["system"].partition(" ")[0]]
    return _storable(", ".join(filter(None, parts)))


def project_ids(history: sqlite3.Connection, project: git.Project) -> list[int]:
    """Return the ids of every clone and working tree of the project."""
    found = history.execute(
        "SELECT id FROM projects WHERE first_commit = :first_commit OR origin = :origin "
        "OR (folder = :folder AND first_commit IS NULL AND origin IS NULL)",
        _fields(project),
    )
    return [number for (number,) in found]


def commit_named(revision: str) -> str:
    """Resolve a revision with git, or else as a prefix of a stored commit that git has lost."""
    try:
        return git.resolve(revision)
    except git.GitError:
        if not re.fullmatch(r"[0-9a-fA-F]{4,64}", revision):
            raise
        with history_file.reading() as history:
            pattern = (revision.lower() + "*",)
            query = "SELECT DISTINCT sha FROM runs WHERE sha GLOB ? LIMIT 2"
            found: list[str] = [sha for (sha,) in history.execute(query, pattern)]
        if len(found) != 1:
            raise
        return found[0]


def machines_of(sha: str) -> list[str]:
    """Return the machines that ran the clean commit, latest first. Raise if there is none."""
    with history_file.reading() as history:
        query = "SELECT machine, dirty FROM runs WHERE sha = ? GROUP BY 1, 2 ORDER BY max(id) DESC"
        found = history.execute(query, (sha,)).fetchall()
    if clean := [machine for machine, dirty in found if not dirty]:
        return clean
    lack = "only runs with uncommitted changes on" if found else "no run of"
    raise InputError(
        f"the history has {lack} commit {sha[:7]}: check it out clean and use `tensortach run`, "
        "or use `tensortach gate`"
    )


def run_of(sha: str, machine: str) -> Run:
    """Return the clean commit's latest run, with the benchmarks that only earlier runs have."""
    with history_file.reading() as history:
        found = history.execute(
            "SELECT record FROM records WHERE run IN (SELECT max(run) FROM runs JOIN results "
            "ON run = runs.id WHERE sha = ? AND machine = ? AND NOT dirty GROUP BY benchmark) "
            "ORDER BY run DESC",
            (sha, machine),
        )
        records: list[Any] = [json.loads(zlib.decompress(packed)) for (packed,) in found]
    if not records:
        raise InputError(f"the history has no benchmark of commit {sha[:7]}")
    for earlier in records[1:]:
        _fill(records[0], earlier)
    latest: Run = records[0]
    return latest


def _fill(latest: Any, earlier: Any) -> None:
    known = {row["name"] for row in latest["measurements"]}
    latest["measurements"] += [row for row in earlier["measurements"] if row["name"] not in known]
    if "suite" in latest and "suite" in earlier:
        calibrations = earlier["suite"]["calibration_s"].items()
        latest["suite"]["calibration_s"] |= {k: v for k, v in calibrations if k not in known}


def _project_id(history: sqlite3.Connection, project: git.Project) -> int | None:
    fields = _fields(project)
    query = "SELECT id FROM projects WHERE folder = :folder AND first_commit IS :first_commit"
    if found := history.execute(query + " AND origin IS :origin", fields).fetchone():
        return int(found[0])
    insert = "INSERT INTO projects VALUES (NULL, :name, :folder, :first_commit, :origin)"
    return history.execute(insert, fields).lastrowid


def _fields(project: git.Project) -> dict[str, str | None]:
    return {key: value and _storable(value) for key, value in project._asdict().items()}


def _storable(text: str) -> str:
    """Escape the surrogates of a file name that is not UTF-8, which SQLite refuses."""
    return text.encode(errors="backslashreplace").decode()
