"""`tensortach gate`."""


def gate_command() -> None:
    raise NotImplementedError
