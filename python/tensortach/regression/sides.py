"""Times the gate's two copies of a project, and notes what the verdicts do not cover."""

import re
from collections import defaultdict
from collections.abc import Iterable, Sequence
from contextlib import ExitStack
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

from tensortach.base.errors import InputError
from tensortach.measure.schedule import Schedule
from tensortach.regression.checkouts import Checkouts
from tensortach.regression.file_reads import ReadWatch
from tensortach.regression.paired_timing import StopRule, time_and_judge
from tensortach.regression.pytest_worker.messages import (
    Collection,
    empty_collection,
    result_of_file,
)
from tensortach.regression.request import SuiteRequest, notes_on_tests, some
from tensortach.regression.shared_benchmarks import SharedBenchmarks
from tensortach.regression.suite_timer import UNSTABLE_ID, SuiteOutcomes, SuiteTimer
from tensortach.results import comparison
from tensortach.results.comparison import Change, State

# Above this many files that were read in one folder, the folder is named in their place.
_MOST_FILES_NAMED = 10


class Benchmarks(NamedTuple):
    """The node ids that the user chose, and all that pytest collected in the same files."""

    chosen: list[str]
    collected: list[str]


class Sides:
    """The two copies of the project, built and ready to time. `notes` qualify the verdicts."""

    def __init__(
        self, request: SuiteRequest, root: Path, copies: Checkouts, setup: str | None
    ) -> None:
        self._request, self._root, self._copies = request, root, copies
        self.notes: list[str] = []
        start = request.tree(root).start.relative_to(root)
        for copy in (copies.base, copies.head):
            (copy / start).mkdir(parents=True, exist_ok=True)
        # After a build, the benchmarks read its products and not the sources.
        self._modified = copies.modified_files() if setup is None else []
        if setup is not None:
            copies.set_up(setup, start)
        self._ignored = ignored = copies.share_ignored_files()
        self._reads = ReadWatch(copies.base)
        self._reads.watch([*ignored.files, *self._modified])
        if ignored.code:
            self.notes.append(f"The base ran with your {some(ignored.code)}, which git ignores.")
        if ignored.left_out and setup is None:
            built = some(ignored.left_out)
            self.notes.append(f"Neither side has the built {built}: --setup builds each side.")
        if ignored.linked:
            linked = some(ignored.linked)
            self.notes.append(f"Too large to copy, so both sides used your own {linked}.")

    def collect(self, schedule: Schedule) -> Benchmarks:
        """Return the benchmarks of the new side."""
        timer = self._timer(schedule)
        with replace(timer, trees=timer.trees[1:]).fresh_processes() as (now,):
            self._request.check_collected([now], self._root)
        if chosen := self._request.chosen(now, self._root):
            return Benchmarks(chosen, now["names"])
        for file, (_, reason) in now["files"].items():
            raise InputError(f"no benchmarks found: {file}: {reason}")
        raise self._request.nothing_found(now)

    def use_benchmarks(self, benchmarks: Benchmarks) -> None:
        """Give the working tree's benchmarks to a new side that is a commit."""
        SharedBenchmarks(self._copies, *benchmarks, into_head=self._root)

    def compare(
        self, schedule: Schedule, threshold: float, stop_rule: StopRule | None
    ) -> list[Change]:
        request, root = self._request, self._root
        timer = self._timer(schedule)
        # The base is collected with its own benchmark files first, to learn what has vanished.
        collector = replace(timer, trees=[tree for tree in timer.trees if tree.paths])
        schedule.progress("collecting", 0)
        with ExitStack() as first_pair:
            *found, now = collections = first_pair.enter_context(collector.fresh_processes())
            before = found[0] if found else empty_collection()
            request.check_collected(collections, root)
            names, former = request.chosen(now, root), request.chosen(before, root)
            broken = [name for name, (status, _) in now["files"].items() if status == "failed"]
            if not (names or former or broken):
                raise request.nothing_found(now)
            shared = SharedBenchmarks(self._copies, names, [*before["names"], *now["names"]])
            self._reads.watch(shared.changed)
            if shared.replaced or former != names:  # Otherwise it serves as the first timed pair.
                first_pair.close()
            timer = replace(self._timer(schedule), start_session=collector.start_session_or_reuse)
            changes, outcomes = time_and_judge(timer, names, threshold, len(names), stop_rule)
        self._name_shared_files(changes.values(), shared)
        if again := _unfit_for_the_base(outcomes, shared, set(former)):
            shared.undo()
            timer = self._timer(schedule)
            own_changes, own = time_and_judge(timer, again, threshold, len(names), stop_rule)
            self._name_shared_files(own_changes.values(), None)
            changes, outcomes = changes | own_changes, outcomes | own
            if ran := [name for name, (base, _) in own.items() if base.status == "ok"]:
                self.notes.append(
                    f"The base cannot run the working tree's version of {some(ran)}, "
                    "so it ran its own."
                )
        self.notes += notes_on_tests(outcomes)
        if skipped := list(changes.values()).count(None):
            self.notes.append(f"Skipped, and timed on neither side: {skipped}.")
        lost = [_lost(name, ("ok", None), now) for name in _vanished(former, outcomes)]
        for file in broken:
            if not any(name.startswith(f"{file}::") for name in former):
                lost.append(self._broken_file(file, before, now, bool(names or former)))
        return list(filter(None, [*changes.values(), *lost]))

    def _timer(self, schedule: Schedule) -> SuiteTimer:
        copies = self._copies.base, self._copies.head
        trees = [self._request.tree(self._root, copy) for copy in copies]
        if not trees[1].paths:
            paths = " ".join(self._request.paths)
            cause = "the commit has no" if self._copies.new_sha else "git ignores"
            raise InputError(f"no benchmarks found: {cause} {paths}")
        # A package that only one side has must not reach the other from an installed copy.
        trees = [replace(tree, names=trees[0].names | trees[1].names) for tree in trees]
        return SuiteTimer(trees, self._request.session_options(schedule.plan.block), schedule)

    def _name_shared_files(
        self, changes: Iterable[Change | None], shared: SharedBenchmarks | None
    ) -> None:
        """Say, with each "same", which files were read by both sides and so were not compared."""
        ignored = _by_folder(self._reads.read(self._ignored.files))
        changed = _by_folder(self._reads.read(shared.changed)) if shared else []
        same = [change for change in changes if change and change["verdict"] == "same"]
        for change in same:
            files = [*(shared.edited_file_of(change["name"]) if shared else ()), *changed]
            parts = [f"the changed {', '.join(files)}"] * bool(files)
            parts += [f"the ignored {', '.join(ignored)}"] * bool(ignored)
            if parts:
                unseen = " or ".join(parts)
                change["reason"] = f"this does not cover {unseen}: both sides read the same copy"
        if shared and changed:
            self.notes.append(f"The base ran with the working tree's {some(changed)}.")
        if shared and shared.own_code:
            self.notes.append(f"Each side ran its own {some(shared.own_code)}.")
        if shared and same and self._modified and not self._reads.read(self._modified):
            self.notes.append(
                f"No benchmark read a file that changed ({some(self._modified)}). If one should "
                "have, it uses an installed copy or an absolute path."
            )

    def _broken_file(
        self, file: str, before: Collection, now: Collection, has_benchmarks: bool
    ) -> Change | None:
        """Judge a file that does not import now, and from which the base gave no chosen test."""
        if has_benchmarks and not re.search(self._request.pattern or "", file):
            self.notes.append(f"--filter was not applied to {file}: {now['files'][file][1]}")
            return None
        return _lost(file, result_of_file(before, file), now)


def _unfit_for_the_base(
    outcomes: SuiteOutcomes, shared: SharedBenchmarks, former: set[str]
) -> list[str]:
    """Return the base's benchmarks that may have failed there only for being shared.

    One that was rewritten and passes now is left out: its two versions may do different work.
    """
    return [
        name
        for name, (base, new) in outcomes.items()
        if shared.replaced and name in former and base.status != "ok"
        if not (new.status == "ok" and shared.is_edited(name))
    ]


def _vanished(former: Iterable[str], outcomes: SuiteOutcomes) -> list[str]:
    """Return the base's benchmarks that are gone, except those whose ids change in each process."""
    unstable = {
        name.partition("[")[0]
        for name, (_, new) in outcomes.items()
        if str(new.reason).endswith(UNSTABLE_ID)
    }
    return [n for n in former if n not in outcomes and n.partition("[")[0] not in unstable]


def _lost(name: str, on_base: State | None, now: Collection) -> Change | None:
    found = comparison.verdict_of_absence(on_base, result_of_file(now, name))
    return found and comparison.new_change(name, None, None, *found)


def _by_folder(files: Sequence[str]) -> list[str]:
    groups = defaultdict(list)
    for file in files:
        groups[file.partition("/")[0]].append(file)
    return [
        name
        for top, group in groups.items()
        for name in (
            group if len(group) <= _MOST_FILES_NAMED else [f"{len(group):,} files in {top}"]
        )
    ]
