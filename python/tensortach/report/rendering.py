"""Renders sections as one HTML file that needs no network, or as Markdown."""

import base64
import dataclasses
import functools
import hashlib
import importlib.resources
import re
from collections.abc import Collection, Iterator, Sequence
from typing import Any

import jinja2
from markupsafe import Markup

import tensortach
from tensortach.base.optional import require
from tensortach.base.text import printable
from tensortach.report import markdown
from tensortach.report.drawing import Chart, Plot
from tensortach.report.page import Part, Picture, Row, Section, Table, shortened

# These limits bound the size of a whole page, and the time to render it.
MOST_CHARTS, MOST_ROWS = 30, 4000
_MOST_TABLE_ROWS, _MOST_NOTES, _MOST_PARTS = 1000, 50, 20
_LONGEST_CELL, _LONGEST_TEXT = 160, 1000
_MOST_DEPTH = 16
MOST_PICTURES, _PICTURE_BYTES = 30, 3_000_000
# How the pictures of a page share those bytes.
_PICTURE_WEIGHTS = {"timeline": 10, "flame": 4, "histogram": 1}


def to_html(sections: Sequence[Section]) -> str:
    require("matplotlib")
    return _render("page.html", _within_limits(sections, MOST_CHARTS, MOST_PICTURES))


def to_fragment(section: Section, with_charts: bool) -> str:
    """Render HTML to embed in another page, whose styles it leaves alone. It has no script."""
    return _render("report.html", _within_limits([section], MOST_CHARTS * with_charts))


def to_markdown(sections: Sequence[Section]) -> str:
    return "\n\n".join(_markdown_blocks(_within_limits(sections, 0))) + "\n"


def _render(template: str, sections: Sequence[Section]) -> str:
    pictures = [picture for each in sections for part in each.parts for picture in part.pictures]
    weight = sum(_PICTURE_WEIGHTS[picture.kind] for picture in pictures)

    def data_of(picture: Picture) -> Markup:
        share = _PICTURE_WEIGHTS[picture.kind] / weight
        return Markup(picture.content.to_json(int(share * _PICTURE_BYTES)))

    script = _script({picture.kind for picture in pictures})
    layout = _templates().get_template(template)
    return layout.render(
        sections=sections,
        version=tensortach.__version__,
        data_of=data_of,
        script=Markup(script),
        # The page's policy lets this script run, and no other.
        script_hash=base64.b64encode(hashlib.sha256(script.encode()).digest()).decode(),
    )


def _script(kinds: Collection[str]) -> str:
    folder = importlib.resources.files("tensortach.report") / "templates" / "scripts"
    names = ["common", *sorted(kinds)] if kinds else []
    return "".join((folder / f"{name}.js").read_text("utf-8") for name in names)


@functools.cache
def _templates() -> jinja2.Environment:
    templates = jinja2.Environment(
        loader=jinja2.PackageLoader("tensortach.report"),
        autoescape=True,
        finalize=lambda value: _text(value) if type(value) is str else value,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
    )
    templates.filters |= {"image": _image, "legend": _legend}
    return templates


def _text(text: str) -> str:
    return printable(shortened(text, _LONGEST_TEXT))


def _image(chart: Chart) -> Any:
    """Return a chart as a data URL. Inline SVG would share its ids and styles with the page."""
    from tensortach.report.charts import svg_of

    return Markup(f"data:image/svg+xml;base64,{base64.b64encode(svg_of(chart.drawing)).decode()}")


def _legend(chart: Chart) -> list[Any]:
    series = chart.drawing.series if isinstance(chart.drawing, Plot) else ()
    return [each.key for each in series if each.key.label]


def _within_limits(
    sections: Sequence[Section], most_charts: int, most_pictures: int = 0
) -> list[Section]:
    """Cut sections down to the limits, with a note that counts whatever is left out."""
    limited, charts_left, pictures_left = [], most_charts, most_pictures
    tables = sum(len(part.tables) for each in sections for part in each.parts[:_MOST_PARTS])
    most_rows = max(10, min(_MOST_TABLE_ROWS, MOST_ROWS // max(1, tables)))
    for at, section in enumerate(sections):
        # With many files the first section compares them, so it gets half of the charts.
        share = max(1, charts_left // (len(sections) - at), most_charts // 2 if at == 0 else 0)
        parts, room = [], min(charts_left, share)
        for part in section.parts[:_MOST_PARTS]:
            parts.append(kept := _cut(part, room, most_rows, says_charts=most_charts > 0))
            room, charts_left = room - len(kept.charts), charts_left - len(kept.charts)
            kept.pictures = part.pictures[:pictures_left]
            pictures_left -= len(kept.pictures)
            if most_pictures and (count := len(part.pictures) - len(kept.pictures)):
                kept.notes.append(f"Pictures left out for size: {count}.")
        if more := len(section.parts[_MOST_PARTS:]):
            parts.append(Part(notes=[f"Parts left out for size: {more:,}."]))
        parts = [
            part for part in parts if part.charts or part.pictures or part.tables or part.notes
        ]
        answers = section.answers[:_MOST_PARTS]
        limited.append(dataclasses.replace(section, answers=answers, parts=parts))
    return limited


def _cut(part: Part, most_charts: int, most_rows: int, says_charts: bool) -> Part:
    notes = list(dict.fromkeys(part.notes))
    left_out = {
        "Charts": len(part.charts[most_charts:]) * says_charts,
        "Rows": sum(len(table.rows[most_rows:]) for table in part.tables),
        "Notes": len(notes[_MOST_NOTES:]),
    }
    notes = notes[:_MOST_NOTES]
    notes += [f"{what} left out for size: {count:,}." for what, count in left_out.items() if count]
    tables = [
        table._replace(rows=[_filled(row, table) for row in table.rows[:most_rows]])
        for table in part.tables
        if table.rows
    ]
    return Part(part.heading, part.charts[:most_charts], tables, notes)


def _filled(row: Row, table: Table) -> Row:
    cells = [shortened(cell, _LONGEST_CELL) for cell in row.cells]
    cells += [""] * (len(table.headings) - len(cells))
    return Row(cells, row.tone, min(row.depth, _MOST_DEPTH))


def _markdown_blocks(sections: Sequence[Section]) -> Iterator[str]:
    for section in sections:
        yield f"## {_line(section.title)}"
        yield from (f"**{_line(answer)}**" for answer in section.answers)
        for part in section.parts:
            if part.heading:
                yield f"### {_line(part.heading)}"
            yield from (markdown.table(table, 0, _line) for table in part.tables)
            if part.notes:
                yield "\n".join(f"- {_line(note)}" for note in part.notes)
        if section.facts:
            yield "### Where this was measured"
            yield "\n".join(f"- {_line(': '.join(fact))}" for fact in section.facts.items())


def _line(text: str) -> str:
    """Escape text for the start of a line, where more characters begin a list or a rule."""
    escaped = markdown.escape(shortened(text, _LONGEST_TEXT)).strip()
    return re.sub(r"^(\d+(?=[.)](?: |$))|(?=[-+=].))", r"\1\\", escaped)
