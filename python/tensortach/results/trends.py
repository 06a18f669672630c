"""The history by commit, with each benchmark judged against the commit before."""

import json
import re
import sqlite3
from collections.abc import Iterable, Iterator, Sequence
from itertools import groupby
from typing import Any, TypedDict

from tensortach.base import git
from tensortach.results import history_file
from tensortach.results.change_in_separate_runs import judge
from tensortach.results.comparison import Outcome
from tensortach.results.history import project_ids
from tensortach.results.record import Status
from tensortach.results.timing import Timing

FORMAT = "tensortach.history"
VERSION = 1


class Result(TypedDict):
    """`against` is the last clean commit that timed it. With none, there is no verdict either."""

    name: str
    status: Status
    time_s: float | None
    against: str | None
    ratio: float | None
    low: float | None
    high: float | None
    verdict: Outcome | None
    reason: str | None


class Point(TypedDict):
    """A clean commit, with each benchmark's latest result; or one run of any other code."""

    sha: str | None
    dirty: bool
    subject: str | None
    created: str
    runs: int
    benchmarks: list[Result]


class Trend(TypedDict):
    """`commits` are the newest, oldest first. `runs` counts those before them too."""

    project: str
    machine: str
    runs: int
    commits: list[Point]


class History(TypedDict):
    format: str
    version: int
    threshold: float
    trends: list[Trend]


_Timed = tuple[Point, dict[str, Timing]]


def trends(
    project: git.Project | None,
    *,
    names: re.Pattern[str] | None = None,
    machine: str = "",
    limit: int = 20,
    threshold: float = 0.05,
) -> History:
    """A trend for each machine whose name holds `machine`: of the project, or for None of all."""
    found: list[Trend] = []
    with history_file.reading() as history:
        chosen = "1"
        if names:
            known = history.execute("SELECT id, name FROM benchmarks")
            # The plus keeps SQLite from looking up each of thousands of ids in every run.
            chosen = _among("+benchmark", (id_ for id_, name in known if names.search(name)))
        for name, ids in _projects(history, project):
            within = _among("project", ids)
            query = f"SELECT machine, count(*) FROM runs WHERE {within} GROUP BY 1 ORDER BY max(id)"
            for place, runs in history.execute(query).fetchall():
                if machine.casefold() not in place.casefold():
                    continue
                newest = _newest(history, within, place, chosen, limit)
                if points := _judged(newest, threshold)[-limit:]:
                    found.append(
                        {"project": name, "machine": place, "runs": runs, "commits": points}
                    )
    return {"format": FORMAT, "version": VERSION, "threshold": threshold, "trends": found}


def _among(column: str, ids: Iterable[int]) -> str:
    """Written out, because the number of a query's parameters is limited."""
    return f"{column} IN ({', '.join(str(int(id_)) for id_ in ids)})"


def _projects(
    history: sqlite3.Connection, project: git.Project | None
) -> Iterator[tuple[str, list[int]]]:
    if project:
        yield project.name, project_ids(history, project)
        return
    listed: set[int] = set()
    query = "SELECT id, name, folder, first_commit, origin FROM projects ORDER BY id"
    for number, *fields in history.execute(query).fetchall():
        if number not in listed:
            ids = set(project_ids(history, git.Project(*fields))) - listed
            listed |= ids
            yield fields[0], sorted(ids)


def _newest(
    history: sqlite3.Connection, within: str, machine: str, chosen: str, limit: int
) -> list[_Timed]:
    """Oldest first: `limit` points, and the clean one before them, to judge the first by."""
    runs = history.execute(
        f"SELECT id, sha, dirty, subject, created FROM runs WHERE {within} AND machine = ? "
        f"AND EXISTS (SELECT 1 FROM results WHERE run = runs.id AND {chosen}) "
        "ORDER BY seconds DESC, depth DESC, sha, dirty DESC, id DESC",
        (machine,),
    )
    points: list[_Timed] = []
    for _, group in groupby(runs, lambda run: run[1] if run[1] and not run[2] else run[0]):
        same_code = list(group)
        is_beyond, is_dirty = len(points) >= limit, same_code[0][2]
        if not (is_beyond and is_dirty):
            points.append(_point(history, same_code, chosen))
            if is_beyond:
                break
    return points[::-1]


def _point(history: sqlite3.Connection, runs: Sequence[Any], chosen: str) -> _Timed:
    _, sha, dirty, subject, created = runs[0]
    found = history.execute(
        "SELECT name, timing FROM (SELECT max(run) AS run, benchmark FROM results "
        f"WHERE {_among('run', (run[0] for run in runs))} AND {chosen} "
        "GROUP BY benchmark) JOIN results USING (run, benchmark) "
        "JOIN benchmarks ON benchmarks.id = benchmark ORDER BY benchmark"
    )
    point: Point = {
        "sha": sha,
        "dirty": bool(dirty),
        "subject": subject,
        "created": created,
        "runs": len(runs),
        "benchmarks": [],
    }
    return point, {name: Timing(**json.loads(timing)) for name, timing in found}


def _judged(points: Sequence[_Timed], threshold: float) -> list[Point]:
    last: dict[str, Timing] = {}
    commits: dict[str, str | None] = {}
    for point, timings in points:
        timed = {name: timing for name, timing in timings.items() if timing.time_s}
        base = {name: last[name] for name in timed if name in last}
        judged = judge(base, {name: timed[name] for name in base}, threshold)
        changes = {change["name"]: change for change in judged}
        for name, timing in timings.items():
            change = changes.get(name)
            point["benchmarks"].append(
                {
                    "name": name,
                    "status": timing.status,
                    "time_s": timing.time_s,
                    "against": commits[name] if change else None,
                    "ratio": change["ratio"] if change else None,
                    "low": change["low"] if change else None,
                    "high": change["high"] if change else None,
                    "verdict": change["verdict"] if change else None,
                    "reason": change["reason"] if change else timing.reason,
                }
            )
        if not point["dirty"]:
            last |= timed
            commits |= dict.fromkeys(timed, point["sha"])
    return [point for point, _ in points]
