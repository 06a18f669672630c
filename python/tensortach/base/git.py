"""Asking git. `folder` is the current one where it is None."""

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


class GitError(InputError):
    """There is no git, no repository or no such commit."""


class Project(NamedTuple):
    """Clones share `first_commit`, which a shallow one lacks, or `origin`. Outside git, neither."""

    name: str
    folder: str
    first_commit: str | None
    origin: str | None


class Commit(NamedTuple):
    """`depth` counts its first parents, and so orders commits of the same second."""

    seconds: int
    depth: int
    subject: str


def run(
    *arguments: str,
    folder: StrPath | None = None,
    environment: Mapping[str, str] | None = None,
    timeout_s: float = 60,
) -> str:
    """What git prints, less the last newline. Any failure is a `GitError` in git's words."""
    try:
        done = subprocess.run(
            ["git", "--no-optional-locks", *arguments],
            cwd=folder,
            env={**os.environ, "LC_ALL": "C", **(environment or {})},
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=timeout_s,
        )
    except (OSError, ValueError, subprocess.SubprocessError) as error:
        raise GitError(f"cannot run git: {one_line(error)}") from error
    if done.returncode:
        said = " ".join(done.stderr.decode(errors="replace").split()).removeprefix("fatal: ")
        raise GitError(f"git: {said[:300] or f'exit status {done.returncode}'}")
    return os.fsdecode(done.stdout).removesuffix("\n")


def root(folder: StrPath | None = None) -> Path:
    """The top of the working tree."""
    try:
        return Path(run("rev-parse", "--show-toplevel", folder=folder))
    except GitError as error:
        if "not a git repository" not in str(error):
            raise
        raise GitError(f"{Path(folder or '.').resolve()} is not in a git repository") from error


def resolve(revision: str, folder: StrPath | None = None) -> str:
    """The full name of the commit."""
    with contextlib.suppress(GitError):
        if not revision.startswith("-"):
            # In two steps, because a search such as :/text would swallow the suffix.
            found = run("rev-parse", "--verify", "--quiet", revision, folder=folder)
            if _SHA.fullmatch(found):
                return run("rev-parse", "--verify", "--quiet", found + "^{commit}", folder=folder)
    root(folder)
    remedy = "; this clone is shallow, so it may need fetching" if _is_shallow(folder) else ""
    raise GitError(f"git knows no commit {revision[:200]!r}{remedy}")


def is_dirty(folder: StrPath | None = None) -> bool:
    """Whether tracked files differ from HEAD."""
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


def _is_shallow(folder: StrPath | None) -> bool:
    return run("rev-parse", "--is-shallow-repository", folder=folder) == "true"


def _bare_address(url: str) -> str:
    """The same over ssh and https, and without the token that CI puts before the host."""
    address = re.sub(r"^(\w[\w+]*://)?([^/]*@)?", "", url).partition("?")[0]
    return address.replace(":", "/", 1).rstrip("/").removesuffix(".git")
