"""Sends groups of measurements to a Dask cluster, and gathers them. See docs/cluster.md."""

import asyncio
import contextlib
import logging
import pickle
import queue
import time
import uuid
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import tensortach
from tensortach.base.errors import InputError, one_line
from tensortach.base.optional import is_instance, require
from tensortach.cluster.host import Calls, Outcome

_CONNECT_S = 10.0
_WITHOUT_WORKERS_S = 30.0
_POLL_S = 0.2
# These are for a task that raises. Dask's `allowed-failures` covers workers that die.
_RETRIES = 2


def check_scheduler(scheduler: object) -> None:
    require("distributed")
    if is_instance(scheduler, "distributed", "Client"):
        if getattr(scheduler, "asynchronous", False):
            raise InputError("scheduler must be a blocking Client, not an asynchronous one")
    elif not (isinstance(scheduler, str) and scheduler.strip()):
        raise InputError(
            f"scheduler must be an address such as tcp://HOST:8786, or a Client, not {scheduler!r}"
        )


def measure_on_cluster(
    scheduler: object, groups: Sequence[Calls], keep: Callable[[Mapping[int, Outcome | None]], None]
) -> None:
    """Make each call in a fresh process. A group stays on one host, which runs one at a time.

    `keep` gets all of a group's outcomes whenever they change; None stands for one still to come.
    """
    with _connected(scheduler) as client:
        run = _Run(client, groups, keep)
        client.subscribe_topic(run.topic, lambda event: run.inbox.put(event[1]))
        try:
            run.finish()
        except (OSError, asyncio.TimeoutError) as error:
            raise InputError(f"lost the Dask scheduler: {one_line(error)}") from error
        finally:
            run.receive_outcomes()
            # The scheduler may be gone, and then so are its tasks.
            with contextlib.suppress(Exception):
                if client.status == "running":
                    client.cancel([future for future, _ in run.running.values()])
                    client.unsubscribe_topic(run.topic)


@contextlib.contextmanager
def _connected(scheduler: Any) -> Iterator[Any]:
    if not isinstance(scheduler, str):
        yield scheduler
        return
    distributed = require("distributed")
    with contextlib.ExitStack() as stack:
        # Dask logs a traceback for each trouble that we report in a line.
        for logger in map(logging.getLogger, ("distributed", "distributed.client")):
            stack.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        try:
            _check_reachable(scheduler)
            client = distributed.Client(scheduler, timeout=_CONNECT_S, set_as_default=False)
        except Exception as error:  # A bad address raises many kinds.
            raise InputError(
                f"cannot reach a Dask scheduler at {scheduler}: {one_line(error)}"
            ) from error
        stack.callback(client.close)
        yield client


def _check_reachable(address: str) -> None:
    """Connect with a time limit, since a Client waits forever at an open but silent port."""

    async def shake_hands() -> None:
        security = require("distributed").Security().get_connection_args("client")
        connecting = require("distributed.comm").connect(address, _CONNECT_S, **security)
        try:
            (await asyncio.wait_for(connecting, _CONNECT_S)).abort()
        except asyncio.TimeoutError:
            raise OSError(f"no answer in {_CONNECT_S:g} s") from None

    # This needs a thread, since a notebook's own thread has a running event loop.
    with ThreadPoolExecutor(1) as pool:
        pool.submit(asyncio.run, shake_hands()).result()


class _Run:
    """Gives each host one group at a time: more would wait at its lock while others idle."""

    def __init__(
        self,
        client: Any,
        groups: Sequence[Calls],
        keep: Callable[[Mapping[int, Outcome | None]], None],
    ) -> None:
        self.topic = f"tensortach-{uuid.uuid4().hex}"
        self.inbox: queue.SimpleQueue[bytes] = queue.SimpleQueue()
        self.running: dict[int, tuple[Any, str]] = {}
        self._client, self._groups, self._keep = client, groups, keep
        self._waiting = list(range(len(groups)))
        self._group_of = {key: index for index, group in enumerate(groups) for key in group}
        self._attempts: list[dict[str, dict[int, Outcome]]] = [{} for _ in groups]
        self._ended: set[int] = set()
        self._host_of: dict[str, str | None] = {}

    def finish(self) -> None:
        last_worker_s = time.monotonic()
        while self._waiting or self.running:
            if hosts := self._workers_by_host():
                last_worker_s = time.monotonic()
            elif time.monotonic() - last_worker_s > _WITHOUT_WORKERS_S:
                raise InputError(
                    f"the Dask cluster has had no worker for {_WITHOUT_WORKERS_S:g} s: "
                    f"start one with dask worker {self._client.scheduler.address}"
                )
            for host in sorted(hosts.keys() - {host for _, host in self.running.values()}):
                if self._waiting:
                    self._submit(self._waiting.pop(0), host, hosts[host])
            time.sleep(_POLL_S)
            self.receive_outcomes()
            for index, (future, _) in list(self.running.items()):
                if future.done():
                    self._collect(index, future)

    def receive_outcomes(self) -> None:
        changed = set()
        while not self.inbox.empty():
            key, outcome = pickle.loads(self.inbox.get())
            if (index := self._group_of[key]) not in self._ended:
                self._attempts[index].setdefault(outcome.host, {})[key] = outcome
                changed.add(index)
        for index in changed:
            self._keep(dict.fromkeys(self._groups[index]) | self._furthest(index))

    def _furthest(self, index: int) -> dict[int, Outcome]:
        """Return the attempt with the most outcomes. A group starts again if it changes host."""
        return max(self._attempts[index].values(), key=len, default={})

    def _submit(self, index: int, host: str, workers: list[str]) -> None:
        future = self._client.submit(
            _portable_task(tensortach.__version__),
            pickle.dumps((self._groups[index], self.topic)),
            key=f"{self.topic}-{index}",
            workers=workers,
            allow_other_workers=True,
            retries=_RETRIES,
        )
        self.running[index] = future, host

    def _collect(self, index: int, future: Any) -> None:
        if future.cancelled():
            self._check_connection()
            raise InputError("the Dask cluster cancelled the sweep: it was closed or restarted")
        try:
            outcomes = pickle.loads(future.result(timeout=_CONNECT_S))
        except (TimeoutError, asyncio.TimeoutError):  # These are two classes on Python 3.10.
            return  # The result was lost with its worker, and Dask is computing it again.
        except Exception as error:
            self._check_connection()
            died = is_instance(error, "distributed", "KilledWorker")
            cause = "each Dask worker that took its model died" if died else one_line(error)
            self.receive_outcomes()
            failed = Outcome(self.running[index][1], None, None, cause)
            outcomes = dict.fromkeys(self._groups[index], failed) | self._furthest(index)
        self._ended.add(index)
        self._keep(outcomes)
        del self.running[index]

    def _check_connection(self) -> None:
        if self._client.status != "running":
            raise OSError("the connection is closed")

    def _workers_by_host(self) -> dict[str, list[str]]:
        """List the workers. One without our version is an error, or is skipped if it joins late."""
        self._check_connection()
        workers, is_start = self._client.nthreads(), not self._host_of
        if new := sorted(workers.keys() - self._host_of.keys()):
            answers = self._client.run(_portable_version_check(), workers=new, on_error="ignore")
            for address, (host, version) in answers.items():
                has_ours = version == tensortach.__version__
                self._host_of[address] = host if has_ours else None
                if is_start and not has_ours:
                    has = f"has tensortach {version}" if version else "cannot import tensortach"
                    raise InputError(
                        f"the Dask worker {address} on {host} {has}: "
                        f"install tensortach {tensortach.__version__} there, with its cluster extra"
                    )
        hosts: dict[str, list[str]] = {}
        for address in workers:
            if host := self._host_of.get(address):
                hosts.setdefault(host, []).append(address)
        return hosts


# Dask pickles an inner function by value, so it loads on a worker that lacks tensortach.
def _portable_version_check() -> Callable[[], tuple[str, str | None]]:
    def report_version() -> tuple[str, str | None]:
        import importlib
        import socket

        try:
            version = importlib.import_module("tensortach").__version__
            # Import now, so that no import runs next to a measurement.
            importlib.import_module("tensortach.bench")
        except ImportError:
            version = None
        return socket.gethostname(), version

    return report_version


def _portable_task(version: str) -> Callable[[bytes], bytes]:
    def measure(request: bytes) -> bytes:
        from tensortach import __version__

        if __version__ != version:
            raise RuntimeError(f"its worker has tensortach {__version__}, not {version}")
        from tensortach.cluster.host import measure_group

        return pickle.dumps(measure_group(*pickle.loads(request)))

    return measure
