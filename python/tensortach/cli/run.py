"""`tensortach run`."""


def run_command() -> None:
    raise NotImplementedError
