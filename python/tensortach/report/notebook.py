"""A record that a notebook shows as its report. Workers import this, so it imports late."""

from typing import Any, cast

from tensortach.base.optional import install_hint, is_installed
from tensortach.results.record import Record


class _ShownRecord(dict[str, Any]):
    """In all else a dict, which is also what a copy or a pickle of it is."""

    def __reduce__(self) -> tuple[Any, ...]:
        return dict, (dict(self),)

    def _repr_html_(self) -> str:
        from tensortach.report.page import Part
        from tensortach.report.rendering import to_fragment
        from tensortach.report.sections.race import race_section

        section, has_charts = race_section(cast(Record, self)), is_installed("matplotlib")
        if not has_charts:
            section.parts.append(Part(notes=[f"No charts: {install_hint('matplotlib')}."]))
        return to_fragment(section, has_charts)

    def _repr_pretty_(self, printer: Any, is_cycle: bool) -> None:
        """Or IPython would print every sample, and save it in the notebook."""
        from tensortach.report.terminal import printable

        printer.text("\n".join(printable(verdict["summary"]) for verdict in self["verdicts"]))


def shown_in_notebooks(record: Record) -> Record:
    return cast(Record, _ShownRecord(record))
