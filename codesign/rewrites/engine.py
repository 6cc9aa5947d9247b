"""egglog's engine, fed with facts and read back as plain data."""

from typing import Any

from codesign.base.drafts import draft_folder
from codesign.rewrites.rule import Facts


class Engine:
    def __init__(self, program: str) -> None:
        from egglog import bindings

        self._egraph = bindings.EGraph()
        self._size = bindings.Call(bindings.RustSpan(__name__, 0, 0), "get-size!", [])
        self.run(program)

    def run(self, program: str) -> list[Any]:
        return self._egraph.run_program(*self._egraph.parse_program(program))

    def insert(self, facts: Facts) -> None:
        # One statement a fact would take quadratic time and memory.
        with draft_folder() as folder:
            for relation, rows in facts.items():
                if text := "".join("\t".join(map(str, row)) + "\n" for row in sorted(set(rows))):
                    (path := folder / f"{relation}.tsv").write_text(text)
                    quoted = path.as_posix().replace("\\", "\\\\").replace('"', '\\"')
                    self.run(f'(input {relation} "{quoted}")')

    @property
    def rows(self) -> int:
        return self.number(self._egraph.eval_expr(self._size)[1])

    def tables(self) -> dict[str, Any]:
        return self._egraph.freeze().functions

    def number(self, value: Any) -> int:
        return self._egraph.value_to_i64(value)

    def word(self, value: Any) -> str:
        return self._egraph.value_to_string(value)
