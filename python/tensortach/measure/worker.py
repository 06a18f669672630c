"""The worker's side: build a workload, then answer requests until the pipe closes."""

import pickle
from typing import IO

from tensortach.measure.pipes import connect, send
from tensortach.measure.station import Station
from tensortach.measure.task import TaskError


def main(parent: int) -> None:
    requests, replies = connect(parent)
    try:
        task, pace = pickle.load(requests)
        station = Station(task, pace)
        send(replies, ("ok", None if task.loads_alone else station.load()))
        _serve(requests, replies, station)
    except Exception as error:
        ending = TaskError.caused_by(error)
        send(replies, (ending.status, ending.reason))


def _serve(requests: IO[bytes], replies: IO[bytes], station: Station) -> None:
    while True:
        try:
            request = pickle.load(requests)
        except EOFError:
            return
        send(replies, ("ok", getattr(station, request)()))
