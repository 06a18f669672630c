"""Makes a notebook show a record as its report. Workers import this, so its imports are lazy."""

from typing import Any, cast

from tensortach.base.optional import install_hint, is_installed
from tensortach.results.record import Record


class _ShownRecord(dict[str, Any]):
    """A dict with notebook displays. A copy or a pickle of it is a plain dict."""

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
        """Print only the verdicts. IPython would print every timing, and store them all."""
        from tensortach.base.text import printable

        printer.text("\n".join(printable(verdict["summary"]) for verdict in self["verdicts"]))


def shown_in_notebooks(record: Record) -> Record:
    return cast(Record, _ShownRecord(record))
