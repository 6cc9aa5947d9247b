"""The bundle's fixed files, whose gaps look like `@NAME@`."""

import re
from pathlib import Path

_FOLDER = Path(__file__).with_name("templates")


def filled(name: str | Path, **values: object) -> str:
    """Return a template with its gaps filled. It is one of the bundle's, unless it has a path."""
    text = (_FOLDER / name).read_text(encoding="utf-8")
    return re.sub(r"@([A-Z][A-Z0-9_]*)@", lambda gap: str(values[gap[1].lower()]), text)
