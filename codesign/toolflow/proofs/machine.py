"""Running the code that stream operators make, on a state of unknowns."""

import operator
from collections.abc import Callable
from typing import Any

import z3

from codesign.software.streams.code import Code, Expr, If, Set
from codesign.toolflow.proofs.obligation import Formula, Refuted

_ARITHMETIC: dict[str, Callable[..., Formula]] = {
    "({} + {})": operator.add,
    "({} - {})": operator.sub,
    "({} * {})": operator.mul,
    "({} / {})": operator.truediv,
    "({} < {})": operator.lt,
    "({} == {})": operator.eq,
}


def truth(value: Formula) -> Formula:
    return value if z3.is_bool(value) else value != 0


def number(value: Formula) -> Formula:
    return z3.If(value, 1, 0) if z3.is_bool(value) else value


class Machine:
    """Numbers are integers, which stand for any ring. A variable that is not set has any value.

    `functions` give a meaning to arrays and calls; each takes the path's condition first.
    """

    def __init__(self, functions: dict[str, Callable[..., Formula]]) -> None:
        self._functions, self.state = functions, dict[str, Formula]()
        self._path = z3.BoolVal(True)

    def copy(self) -> "Machine":
        twin = Machine(self._functions)
        twin.state = dict(self.state)
        return twin

    def __call__(self, expr: Expr, path: Formula = None) -> Formula:
        form, parts, path = expr.form, expr.parts, self._path if path is None else path
        if not parts:
            return z3.IntVal(int(form)) if form.isdecimal() else self.state.get(form, z3.Int(form))
        if form == "!{}":
            return z3.Not(truth(self(parts[0], path)))
        if form in ("({} && {})", "({} || {})", "({} ? {} : {})"):
            # As in C, each later part is reached only on the paths that need its value.
            test = truth(self(parts[0], path))
            holds, fails = z3.And(path, test), z3.And(path, z3.Not(test))
            if "?" in form:
                return z3.If(test, number(self(parts[1], holds)), number(self(parts[2], fails)))
            if "||" in form:
                return z3.Or(test, truth(self(parts[1], fails)))
            return z3.And(test, truth(self(parts[1], holds)))
        name = parts[0].form if form == "{}[{}]" else form.partition("(")[0]
        values = [number(self(part, path)) for part in parts[form == "{}[{}]" :]]
        if form in _ARITHMETIC:
            return _ARITHMETIC[form](*values)
        return self._functions[name](path, *values)

    def holds(self, expr: Expr) -> Formula:
        return truth(self(expr))

    def run(self, code: Code) -> "Machine":
        for line in code:
            if isinstance(line, Set):
                name = line.place.form
                self.state[name] = z3.If(self._path, number(self(line.value)), self(line.place))
            elif isinstance(line, If):
                outer, test = self._path, self.holds(line.condition)
                for branch, taken in ((line.then, test), (line.otherwise, z3.Not(test))):
                    self._path = z3.And(outer, taken)
                    self.run(branch)
                self._path = outer
            else:
                raise Refuted(f"the prover cannot follow a {type(line).__name__} here")
        return self

    def after(self, code: Any) -> "Machine":
        return self.copy().run(code)
