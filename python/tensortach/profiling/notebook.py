"""Renders a profile or a memory report as a notebook table, with a bar behind each name."""

from collections.abc import Iterable, Sequence

# The two classes keep a notebook from reading $names$ as mathematics.
_TABLE = """\
{% set figure = "text-align: right; padding-left: 1em" -%}
<table class="tex2jax_ignore mathjax_ignore">
{% if caption %}<caption>{{ caption }}</caption>{% endif %}
<tr><th style="text-align: left">{{ headings[0] }}</th>
{%- for heading in headings[1:] %}<th style="{{ figure }}">{{ heading }}</th>{% endfor %}</tr>
{% for cells, share in rows %}
{%- set edge = "%.1f%%" % (100 * share) -%}
<tr><td style="text-align: left; white-space: pre; min-width: 16em; \
background: linear-gradient(to right, #0077bb40 {{ edge }}, transparent {{ edge }})">\
{{ cells[0].translate(escapes) }}</td>
{%- for cell in cells[1:] %}<td style="{{ figure }}">{{ cell }}</td>{% endfor %}</tr>
{% endfor %}</table>"""
_MOST_ROWS = 1000
ESCAPES = {code: f"\\x{code:02x}" for code in (*range(0x20), 0x7F)}


def table_html(
    headings: Sequence[str], rows: Iterable[tuple[Sequence[str], float]], caption: str = ""
) -> str:
    """Render a table. Each row is its cells, name first, and the length of its bar from 0 to 1."""
    import jinja2  # Imported here to keep `import tensortach` quick.

    rows = list(rows)
    if len(rows) > _MOST_ROWS:
        caption = f"The first {_MOST_ROWS:,} of {len(rows):,} rows. {caption}"
    template = jinja2.Environment(autoescape=True).from_string(_TABLE)
    return template.render(
        headings=headings, rows=rows[:_MOST_ROWS], caption=caption, escapes=ESCAPES
    )
