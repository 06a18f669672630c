"""`tensortach history`."""


def history_command() -> None:
    raise NotImplementedError
