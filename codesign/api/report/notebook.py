"""A front in a notebook's cell."""

from base64 import b64encode
from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from codesign.api.report.plot import png_bytes
from codesign.api.report.table import Row, cell_text, digest_of


def front_html(
    rows: Sequence[Row], objectives: Sequence[str], summary: Mapping[str, Any], plot: Figure
) -> str:
    shown, columns = digest_of(rows, objectives)
    head = "".join(f"<th>{escape(column)}</th>" for column in columns)
    cells = ("".join(f"<td>{escape(cell_text(row[c]))}</td>" for c in columns) for row in shown)
    proved = "proved" if summary.get("front_proved") else "not proved"
    return (
        f'<img alt="the front" src="data:image/png;base64,{b64encode(png_bytes(plot)).decode()}">'
        f"<table><thead><tr>{head}</tr></thead><tbody><tr>{'</tr><tr>'.join(cells)}</tr></tbody>"
        f"</table><p>{len(shown)} of {len(rows)} designs; <code>table</code> has them all. "
        f"The front is {proved} under the search cost.</p>"
    )
