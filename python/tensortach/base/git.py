"""Runs git. Every `folder` defaults to the current one."""

import contextlib
import os
import re
import subprocess
from collections.abc import Mapping
from pathlib import Path
from typing import NamedTuple

from tensortach.base.errors import InputError, one_line
from tensortach.base.files import StrPath

_SHA = re.compile(r"[0-9a-f]{40,64}")

# git sets these for its hooks. They tie every git command, in any folder, to the pending commit.
WITHOUT_HOOK_VARIABLES: Mapping[str, None] = dict.fromkeys(
    ("GIT_DIR", "GIT_WORK_TREE", "GIT_INDEX_FILE", "GIT_COMMON_DIR", "GIT_PREFIX")
)


class GitError(InputError):
    """git is missing, or a git command failed."""


class NoRepositoryError(GitError):
    pass


class NoCommitError(GitError):
    pass


class Project(NamedTuple):
    """Identifies a project. Its clones share `origin`, or `first_commit` unless shallow."""

    name: str
    folder: str
    first_commit: str | None
    origin: str | None


class Commit(NamedTuple):
    """`depth` counts the commit's first parents, and so orders commits of the same second."""

    seconds: int
    depth: int
    subject: str


def run(
    *arguments: str,
    folder: StrPath | None = None,
    environment: Mapping[str, str] | None = None,
    timeout_s: float = 60,
) -> str:
    """Return what git prints, without the last newline. Any failure is a `GitError`."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env={**_inherited_environment(folder), "LC_ALL": "C", **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise GitError(f"cannot run git: {one_line(error)}") from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split()).removeprefix("fatal: ")
        if "safe.directory" in said:
            remedy = said[said.rfind("git config") :]
            raise GitError(f"git distrusts this repository, which another user owns: run {remedy}")
        raise GitError(f"git: {said[:300] or f'exit status {done.returncode}'}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def root(folder: StrPath | None = None) -> Path:
    """Return the top of the working tree."""
    try:
        return Path(run("rev-parse", "--show-toplevel", folder=folder))
    except GitError as error:
        if "not a git repository" not in str(error):
            raise
        place = Path(folder or ".").resolve()
        raise NoRepositoryError(f"{place} is not in a git repository") from error


def resolve(revision: str, folder: StrPath | None = None) -> str:
    """Return the full hash of a commit."""
    with contextlib.suppress(GitError):
        if not revision.startswith("-"):
            # In two steps, because a search such as :/text would swallow the suffix.
            found = run("rev-parse", "--verify", "--quiet", revision, folder=folder)
            if _SHA.fullmatch(found):
                return run("rev-parse", "--verify", "--quiet", found + "^{commit}", folder=folder)
    root(folder)
    remedy = "; this clone is shallow: try git fetch --unshallow" if _is_shallow(folder) else ""
    raise NoCommitError(f"git knows no commit {revision[:200]!r}{remedy}")


def is_dirty(folder: StrPath | None = None) -> bool:
    """Return whether tracked files differ from HEAD."""
    return bool(run("status", "--porcelain", "--untracked-files=no", folder=folder))


def commit(sha: str, folder: StrPath | None = None) -> Commit:
    sha = resolve(sha, folder)
    shown = run("rev-list", "--max-count=1", "--format=%ct %s", sha, "--", folder=folder)
    seconds, _, subject = shown.partition("\n")[2].partition(" ")
    depth = run("rev-list", "--count", "--first-parent", sha, "--", folder=folder)
    return Commit(int(seconds), int(depth), subject)


def project(folder: StrPath | None = None) -> Project:
    top, first, origin = Path(folder or ".").resolve(), None, None
    with contextlib.suppress(GitError):
        top = root(folder)
        with contextlib.suppress(GitError):
            origin = _bare_address(run("config", "--get", "remote.origin.url", folder=top))
        if not _is_shallow(top):
            first = run("rev-list", "--max-parents=0", "--first-parent", "HEAD", "--", folder=top)
    return Project(top.name, str(top), first, origin)


def _inherited_environment(folder: StrPath | None) -> dict[str, str]:
    """Leave out a hook's variables, unless only they say where the folder's repository is."""
    place = Path(folder or ".").resolve()
    has_own = any(os.path.lexists(above / ".git") for above in (place, *place.parents))
    dropped = WITHOUT_HOOK_VARIABLES if has_own else ("GIT_INDEX_FILE",)
    return {name: value for name, value in os.environ.items() if name not in dropped}


def _is_shallow(folder: StrPath | None) -> bool:
    return run("rev-parse", "--is-shallow-repository", folder=folder) == "true"


def _bare_address(url: str) -> str:
    """Normalize a remote's URL, so that ssh and https agree and no CI token is kept."""
    address = re.sub(r"^(\w[\w+]*://)?([^/]*@)?", "", url).partition("?")[0]
    return address.replace(":", "/", 1).rstrip("/").removesuffix(".git")
