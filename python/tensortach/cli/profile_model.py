"""`tensortach profile MODEL`: one profile, or two side by side."""

from collections.abc import Callable, Sequence
from functools import partial

from tensortach.base.errors import InputError
from tensortach.cli import output
from tensortach.cli.flags import split
from tensortach.models.model import Model
from tensortach.racing import operators
from tensortach.report.layers import print_compared
from tensortach.report.operators import print_profile
from tensortach.report.sections.operators import compared_sections, operators_section
from tensortach.results.layers import compare_profiles


def profile_models(
    models: Sequence[str],
    load: Callable[[str], Model],
    runtimes: list[str] | None,
    precisions: list[str] | None,
    batch_size: int | None,
    threads: int,
    device: str,
    most_rows: int,
    out: output.Output,
) -> None:
    """The first of each pair of names goes with the first profile. A single one goes with both."""
    given = {"models": models, "runtimes": split(runtimes), "precisions": split(precisions)}
    for what, names in given.items():
        if len(names) > 2:
            raise InputError(f"profile compares two {what} at a time, not {len(names)}")
    if most_rows < 0:
        raise InputError(f"--nodes takes 0 or more, not {most_rows}")
    with output.model_prints_to_stderr():
        loaded = {name: load(name) for name in dict.fromkeys(models)}
        subjects = [
            operators.Subject(
                loaded[models[side]],
                (given["runtimes"] or [""])[side] or None,
                (given["precisions"] or ["float32"])[side],
            )
            for side in (0, -1)[: max(map(len, given.values()))]
        ]
        profiles = operators.profile_each(subjects, batch_size, threads, device)
    if len(profiles) == 1:
        out.deliver(profiles[0], partial(print_profile, most_nodes=most_rows), operators_section)
    else:
        show = partial(print_compared, most_layers=most_rows)
        out.deliver(compare_profiles(*profiles), show, compared_sections)
