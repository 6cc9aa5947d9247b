"""Pictures, drawn by Graphviz."""

import shutil
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from codesign.base.drafts import draft_folder
from codesign.base.errors import ToolError
from codesign.base.files import PathLike, as_path, check_destination, write_files
from codesign.base.progress import notice
from codesign.base.tools import run_tool

INSTALL = "install Graphviz: `apt install graphviz`, or `brew install graphviz`"
# Fills, pale enough for black text.
BLUE, GREEN, ORANGE, PURPLE, YELLOW = "#dbe9f9", "#dcf1dc", "#fde3cf", "#ebe0f6", "#fbf3cf"
GREY, MUTED = "#f0f0f0", "#666666"

_WIDEST = 64  # characters


def find_dot() -> str:
    if program := shutil.which("dot"):
        return program
    raise ToolError(INSTALL)


def text(*lines: str) -> str:
    """A label in which nothing is markup. Long lines lose their middles."""
    import graphviz

    def plain(line: str) -> str:
        line = line if len(line) <= _WIDEST else f"{line[: _WIDEST // 3]}…{line[-_WIDEST // 2 :]}"
        line = "".join(letter if letter.isprintable() else " " for letter in line)
        return line.replace("\\", "\\\\").replace("&", "&amp;")

    return graphviz.nohtml("\\n".join(map(plain, filter(None, lines))))  # type: ignore[no-any-return]


def listed(lines: Iterable[str], most: int) -> list[str]:
    """At most so many, counting one that says how many are left out."""
    every = list(lines)
    if len(every) <= most:
        return every
    return [*every[: most - 2], f"… {len(every) - most + 1:,} more …", every[-1]]


def canvas(*title: str, **attributes: str) -> Any:
    import graphviz

    font = {"fontname": "Helvetica", "fontsize": "11"}
    whole = {"label": text(*title), "labelloc": "t", "compound": "true", "ranksep": "0.3"}
    return graphviz.Digraph(
        graph_attr=font | whole | {"fontsize": "13", "pad": "0.2"} | attributes,
        node_attr=font
        | {"shape": "box", "style": "filled,rounded", "fillcolor": BLUE, "color": MUTED},
        edge_attr=font | {"fontsize": "9", "color": MUTED, "fontcolor": MUTED, "arrowsize": "0.7"},
    )


class Picture:
    """`source` is its DOT text. A notebook displays it."""

    def __init__(self, drawn: Any) -> None:
        self.source: str = drawn.source

    def save(self, path: PathLike) -> list[Path]:
        """As `.svg`, `.png`, `.pdf` or `.dot`. Without the `dot` program it writes the last."""
        check_destination(destination := as_path(path), ".svg", ".png", ".pdf", ".dot")
        if destination.suffix != ".dot":
            if shutil.which("dot"):
                return write_files({destination: self._rendered(destination.suffix[1:])})
            destination = destination.with_suffix(".dot")
            notice(
                f"there is no `dot` program to draw with, so {destination} is written; {INSTALL}"
            )
        return write_files({destination: self.source.encode()})

    def _rendered(self, form: str) -> bytes:
        with draft_folder() as folder:
            (folder / "picture.dot").write_bytes(self.source.encode())
            run_tool([find_dot(), f"-T{form}", "-opicture", "picture.dot"], cwd=folder)
            return (folder / "picture").read_bytes()

    def _repr_mimebundle_(self, **options: Any) -> dict[str, str]:
        if shutil.which("dot"):
            return {"image/svg+xml": self._rendered("svg").decode()}
        return {"text/plain": f"To see this as a picture, {INSTALL}.\n{self.source}"}
