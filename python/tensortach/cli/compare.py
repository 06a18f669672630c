"""`tensortach compare`."""


def compare_command() -> None:
    raise NotImplementedError
