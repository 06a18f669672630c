"""The main function of a worker process: it builds one object, and calls its methods on request."""

import pickle
from typing import Any

from tensortach.measure.pipes import connect, send
from tensortach.measure.task import TaskError

IMPORT_MAIN = f"from {__name__} import main"


def answer(target: object, request: Any) -> Any:
    """Call a method of `target`. The request is its name, or a tuple of that and its arguments."""
    method, *values = request if isinstance(request, tuple) else [request]
    return getattr(target, method)(*values)


def main(parent: int) -> None:
    """The first request is a constructor with its arguments. Each later one names a method."""
    requests, replies = connect(parent)
    try:
        build, arguments = pickle.load(requests)
        target = build(*arguments)
        send(replies, ("ok", None))
        while requests.peek(1):
            send(replies, ("ok", answer(target, pickle.load(requests))))
    except Exception as error:
        failure = TaskError.caused_by(error)
        send(replies, (failure.status, failure.reason))
