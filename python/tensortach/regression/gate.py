"""`tensortach gate`: times a suite on a base commit and on the working tree, and compares them."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

from tensortach.base import git
from tensortach.base.errors import InputError
from tensortach.measure.cpus import choose_cpus
from tensortach.measure.machine import describe_git, describe_machine, timestamp
from tensortach.measure.schedule import Plan, Schedule
from tensortach.regression.checkouts import Checkouts, scratch_folder
from tensortach.regression.paired_timing import StopRule
from tensortach.regression.request import UNPINNED, SuiteRequest
from tensortach.regression.sides import Benchmarks, Sides
from tensortach.report.progress import progress_on_terminal
from tensortach.results import comparison
from tensortach.results.change_in_paired_runs import SUITE_CONFIDENCE
from tensortach.results.comparison import Comparison, Side
from tensortach.results.record import Git

PLAN = Plan(rounds=15, rounds_budget_s=1.0)


@dataclass(frozen=True)
class Version:
    """A commit, under the name to show for it. With no `sha`, it is the working tree."""

    name: str
    sha: str | None

    @classmethod
    def of(cls, revision: str, root: Path) -> "Version":
        return cls(revision, git.resolve(revision, root))


WORKING_TREE = Version("working tree", None)


def gate(request: SuiteRequest, revision: str, threshold: float, setup: str | None) -> Comparison:
    root = request.root(needs_git=True)
    return SuiteGate(request, root, threshold, setup).compare(Version.of(revision, root))


@dataclass(frozen=True)
class SuiteGate:
    """Compares two versions of the project at `root`. `setup` is the command that builds one."""

    request: SuiteRequest
    root: Path
    threshold: float
    setup: str | None

    def compare(
        self,
        base: Version,
        new: Version = WORKING_TREE,
        benchmarks: Benchmarks | None = None,
        stop_rule: StopRule | None = None,
    ) -> Comparison:
        """If `new` is a commit, it runs its own benchmarks, or the working tree's `benchmarks`."""
        cpus = choose_cpus(self.request.threads)
        result = empty_comparison(base, new, self.root, self.threshold, cpus)
        with self._sides(base, new) as sides, progress_on_terminal() as progress:
            if benchmarks and new.sha:
                sides.use_benchmarks(benchmarks)
            changes = sides.compare(Schedule(PLAN, cpus, progress), self.threshold, stop_rule)
        if changes and all(change["verdict"] == "not comparable" for change in changes):
            raise InputError(f"no benchmark runs: {changes[0]['name']}: {changes[0]['reason']}")
        result["benchmarks"] = changes
        result["notes"] += sides.notes
        if not any(change["low"] for change in changes):
            result["confidence"] = None
            result["notes"].append("No benchmark was timed on both sides.")
        return result

    def working_benchmarks(self, base: Version) -> Benchmarks:
        """Collect the working tree's benchmarks, in a copy."""
        with self._sides(base, WORKING_TREE) as sides:
            return sides.collect(Schedule(PLAN, None))

    @contextmanager
    def _sides(self, base: Version, new: Version) -> Iterator[Sides]:
        with scratch_folder() as scratch:
            try:
                copies = Checkouts(self.root, str(base.sha), scratch, new.sha)
                sides = Sides(self.request, self.root, copies, self.setup)
            except OSError as error:
                raise InputError(f"cannot copy the project to {scratch}: {error}") from error
            yield sides


def empty_comparison(
    base: Version, new: Version, root: Path, threshold: float, cpus: list[int] | None
) -> Comparison:
    """Describe two versions that are about to be timed in turns on `cpus`."""
    created, machine = timestamp(), describe_machine(cpus)

    def side(version: Version) -> Side:
        sha = version.sha
        state: Git = {"sha": sha, "dirty": False, "reason": None} if sha else describe_git(root)
        return {"name": version.name, "created": created, "git": state, "machine": machine}

    result = comparison.new_comparison(side(base), side(new), threshold, SUITE_CONFIDENCE)
    result["notes"] = [UNPINNED] * (not cpus)
    return result
