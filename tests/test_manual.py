"""Each page of the manual is followed from top to bottom, in an empty folder.

- A `console` block is run. Each `$` line must succeed, and print the lines that follow it.
  A line `$ NAME=...` sets that variable for the rest of the page.
- A `python` block is run, and must print the `text` block that follows it, if there is one.
- A block with `title="NAME"` is saved as that file.
- A model that the page names, such as `dscnn.tflite`, is linked in from the shared data.

In what is shown, `...` stands for anything, and lines may be left out. An `sh` block is not run: it
is for what needs a board, a GPU, the network, or more than a few minutes.
"""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

ROOT = Path(__file__).parent.parent
PAGES = [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))]
BLOCK = re.compile(r'^```(\w*)(?: title="(.+?)")?\n(.*?)^```$', re.DOTALL | re.MULTILINE)
COMMAND = re.compile(r"^\$ ((?:.*\\\n)*.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
DATA_FILE = re.compile(r"[\w.]+\.(?:tflite|onnx|npy|npz|mtx)\b")


def is_runnable(page):
    return bool({"console", "python"} & {kind for kind, _, _ in BLOCK.findall(page.read_text())})


def missing_lines(shown, printed):
    """The lines of `shown` that `printed` does not have in that order, whatever their spacing."""
    lines = iter(" ".join(line.split()) for line in printed.splitlines())
    for line in filter(str.strip, shown.splitlines()):
        pattern = ".*".join(re.escape(part.strip()) for part in " ".join(line.split()).split("..."))
        if line.strip() != "..." and not any(re.fullmatch(pattern, got) for got in lines):
            return [line]
    return []


def test_shown_output_is_compared_in_order():
    assert missing_lines("a  1\n...\nc ... s", "a 1\nb\nc took 3 s") == []
    assert missing_lines("c\na", "a\nc") == ["a"]
    assert missing_lines("a 1", "a 12") == ["a 1"]


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.stem)
def test_every_link_leads_somewhere(page):
    def anchors(path):
        headings = re.findall(r"^#+ (.*)", BLOCK.sub("", path.read_text()), re.MULTILINE)
        return {re.sub(r"[^\w\- ]", "", text.lower()).replace(" ", "-") for text in headings}

    links = re.findall(r"\]\((?!https?:)([^)#\s]*)#?([^)\s]*)\)", BLOCK.sub("", page.read_text()))
    for name, anchor in links:
        path = page.parent / name if name else page
        assert path.exists(), name
        assert not anchor or anchor in anchors(path), f"{name}#{anchor}"


@pytest.mark.slow
@pytest.mark.parametrize("page", list(filter(is_runnable, PAGES)), ids=lambda page: page.stem)
def test_a_page_can_be_followed(page, plugins, verilator, request, tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("PATH", f"{Path(sys.executable).parent}{os.pathsep}{os.environ['PATH']}")
    (tmp_path / "examples").symlink_to(ROOT / "examples")
    blocks, names = BLOCK.findall(page.read_text()), {"__name__": "manual"}
    for (kind, title, text), following in zip(blocks, [*blocks[1:], None], strict=True):
        if title:
            Path(title).write_text(text)
        elif kind == "console":
            for command, shown in COMMAND.findall(text):
                link_data(command, request)
                if variable := re.match(r"(\w+)=\S*(\$\(.*\))?\S*$", command):
                    value = subprocess.check_output(f"{command}; echo ${variable[1]}", shell=True)
                    monkeypatch.setenv(variable[1], value.decode().strip())
                    continue
                done = subprocess.run(
                    command, shell=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True
                )
                assert bool(done.returncode) == ("error:" in shown), f"{command}\n{done.stdout}"
                assert missing_lines(shown, done.stdout) == [], f"{command}\n{done.stdout}"
        elif kind == "python":
            link_data(text, request)
            capsys.readouterr()
            exec(text, names)
            if following and following[:2] == ("text", ""):
                printed = capsys.readouterr().out
                assert missing_lines(following[2], printed) == [], printed


def link_data(text, request):
    """Link in the real models that a command names. One-letter names are the page's own files."""
    for name in DATA_FILE.findall(text):
        if len(Path(name).stem) > 3 and not Path(name).exists():
            for source in sorted(request.getfixturevalue("shared_data").glob(f"*/{name}"))[:1]:
                Path(name).symlink_to(source)
