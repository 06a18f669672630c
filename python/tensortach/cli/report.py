"""`tensortach report`."""


def report_command() -> None:
    raise NotImplementedError
