"""Templates of kernels and of rules, from the tables of a YAML document."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

from codesign.base.errors import InputError, check_choice, located, unknown
from codesign.base.table import Table, brief, check_format
from codesign.ir.dtypes import DTYPES, PORT_DTYPES
from codesign.ir.templates.expressions import (
    Expression,
    Items,
    Literal,
    Run,
    Symbol,
    frozen,
    parse,
    symbols,
)
from codesign.ir.templates.patterns import PARAM_TYPES, Arguments, Param, Pattern, run_name
from codesign.ir.templates.template import WHOLE_INDEX, Ipf, Summed, Template

FORMAT = 1

_ARGUMENTS = ("inputs", "params", "ranks", "constraints")
_FLAGS = ("many", "optional", "broadcast")
_NAME, _RULE_NAME = r"[A-Za-z_]\w*", r"[A-Za-z][\w-]*"
_KERNEL_NAME = r"[A-Za-z_][\w.-]*(:\w+)?"  # an ONNX operator's has its domain, and dots


class RuleTemplate(NamedTuple):
    name: str
    arguments: Arguments
    match: Expression
    result: Expression


def read_templates(data: Any, where: str) -> tuple[list[Template], list[RuleTemplate]]:
    """Each key is a kernel's name, but for `format` and `rules`."""
    check_format(data, where, FORMAT)
    kernels = _named(data, where, _KERNEL_NAME)
    kernels.pop("format", None)
    rules = _named(kernels.pop("rules", {}), f"{where}: rules", _RULE_NAME)
    if not kernels and not rules:
        raise InputError(f"{where}: it declares no kernel and no rule")
    return (
        [_template(name, entry, f"{where}: {name}") for name, entry in kernels.items()],
        [_rule(name, entry, f"{where}: rules: {name}") for name, entry in rules.items()],
    )


def _named(data: Any, where: str, spelling: str = _NAME) -> dict[str, Any]:
    table = Table(data, where, data if isinstance(data, dict) else ()).data
    for name in table:
        if not (isinstance(name, str) and re.fullmatch(spelling, name, re.ASCII)):
            raise InputError(f"{where}: {brief(name)} is not a name that can be used here")
    return dict(table)


def _section(table: Table, key: str) -> dict[str, Any]:
    return _named(table.value(key, {}), f"{table.where}: {key}")


def _spelt(value: Any) -> str:
    """YAML reads a list that is not in quotes as a list."""
    return f"[{', '.join(map(_spelt, value))}]" if isinstance(value, list) else str(value)


def _expression(table: Table, key: str, default: str | None = None) -> Expression:
    text = _spelt(table.value(key, default))
    with located(f"{table.where}: {key}"):
        return parse(text)


def _items(table: Table, key: str, default: str | None = None) -> Items:
    if not isinstance(items := _expression(table, key, default), Items):
        raise table.wrong(key, 'a list, such as "[$rows..., $n]"')
    return items


def _pattern(name: str, table: Table, shape: str | None = None) -> Pattern:
    for flag in _FLAGS:
        if not isinstance(table.value(flag, False), bool):
            raise table.wrong(flag, "true or false")
    flags = {flag: table.value(flag, False) for flag in _FLAGS}
    items, text = _items(table, "shape", shape), _spelt(table.value("shape", shape))
    if flags["broadcast"] and not (len(items.items) == 1 and run_name(items.items[0])):
        raise table.wrong("shape", 'one run, such as "[$shape...]", to broadcast')
    if isinstance(dtype := _expression(table, "dtype", "$dtype"), Literal):
        with located(table.where):
            check_choice("dtype", dtype.value, (*DTYPES, *PORT_DTYPES))
    if shape and Run(None) in items.items:
        raise table.wrong("shape", "a list whose runs have names")
    return Pattern(name, items, text, dtype, **flags)


def _tables(table: Table, key: str, keys: tuple[str, ...]) -> dict[str, Table]:
    return {
        name: Table({} if entry is None else entry, f"{table.where}: {key}: {name}", keys)
        for name, entry in _section(table, key).items()
    }


def _arguments(table: Table, inputs: Mapping[str, Table]) -> Arguments:
    params = []
    for name, entry in _tables(table, "params", ("type", "default")).items():
        with located(entry.where):
            check_choice("type", kind := entry.value("type", "integer"), PARAM_TYPES)
        params.append(Param(name, kind, frozen(entry.data.get("default"))))
        if "default" in entry.data and type(params[-1].default) not in PARAM_TYPES[kind]:
            raise entry.wrong("default", f"of type {kind}")
    ranks = Table(named := _section(table, "ranks"), f"{table.where}: ranks", named)
    arguments = Arguments(
        tuple(_pattern(name, entry) for name, entry in inputs.items()),
        tuple(params),
        {name: _expression(ranks, name) for name in named},
        {n: frozen(t.items("enum")) for n, t in _tables(table, "constraints", ("enum",)).items()},
    )
    if not inputs:
        raise InputError(f"{table.where}: it needs `inputs`")
    _check_bound({*arguments.ranks, *arguments.choices}, arguments, table.where)
    return arguments


def _check_bound(used: set[str], arguments: Arguments, where: str, *others: str) -> None:
    """A misspelt symbol is refused now, and not when the template is first used."""
    known = {
        *others,
        *(each.name for each in arguments.inputs),
        *(p.name for p in arguments.params),
    }
    for pattern in arguments.inputs:
        parts = (p.of if isinstance(p, Run) else p for p in (*pattern.shape.items, pattern.dtype))
        known.update(part.name for part in parts if isinstance(part, Symbol))
    for name in sorted(used - known):
        raise InputError(f"{where}: {unknown('symbol', f'${name}', (f'${k}' for k in known))}")


def _ipf(table: Table) -> Ipf:
    if isinstance(given := table.value("ipf"), str):
        if len(halves := re.split(":>|>:", given)) != 2:
            raise table.wrong("ipf", '"MAP :> SHAPE", or a table of map and shape')
        given = dict(zip(("map", "shape"), halves, strict=True))
    parts = Table(given, f"{table.where}: ipf", Ipf._fields)
    offset = _items(parts, "offset") if "offset" in parts.data else None
    return Ipf(_items(parts, "map"), _items(parts, "shape"), offset)


def _summed(table: Table, arguments: Arguments) -> Summed:
    if "sums" not in table.data:
        return Summed()
    entry = table.table("sums", ("over", "once"))
    axes = _items(entry, "over").items
    if not all(isinstance(axis, Symbol) for axis in axes):
        raise entry.wrong("over", 'a list of single axes, such as "[$k]"')
    once = entry.items("once") if "once" in entry.data else []
    if any(name not in [p.name for p in arguments.inputs if p.optional] for name in once):
        raise entry.wrong("once", "a list of optional inputs")
    return Summed(tuple(name for axis in axes for name in symbols(axis)), tuple(once))


def _template(name: str, data: Any, where: str) -> Template:
    table = Table(data, where, (*_ARGUMENTS, "index", "outputs", "sums"))
    inputs = _tables(table, "inputs", ("shape", "dtype", "ipf", *_FLAGS))
    outputs = _tables(table, "outputs", ("shape", "dtype", "ipf", "body"))
    if not outputs or inputs.keys() & outputs.keys():
        raise InputError(f"{where}: it needs `outputs`, with names that no input has")
    arguments = _arguments(table, inputs)
    template = Template(
        name,
        arguments,
        _items(table, "index"),
        tuple(_pattern(key, entry, "[$index...]") for key, entry in outputs.items()),
        {key: _ipf(entry) for key, entry in (inputs | outputs).items() if "ipf" in entry.data},
        _summed(table, arguments),
        {key: _expression(entry, "body") for key, entry in outputs.items() if "body" in entry.data},
    )
    if Run(None) in template.index.items:
        raise table.wrong("index", "a list whose runs have names")
    if 0 < len(template.bodies) < len(outputs):
        raise InputError(f"{where}: give a body to every output, or to none")
    _check_bound(symbols(template.index) | set(template.summed.axes), arguments, where)
    later = (
        *(part for output in template.outputs for part in (output.shape, output.dtype)),
        *(part for ipf in template.ipfs.values() for part in ipf if part),
        *template.bodies.values(),
    )
    _check_bound(symbols(Items(later)), arguments, where, *symbols(WHOLE_INDEX))
    return template


def _rule(name: str, data: Any, where: str) -> RuleTemplate:
    table = Table(data, where, (*_ARGUMENTS, "match", "result"))
    arguments = _arguments(table, _tables(table, "inputs", ("shape", "dtype")))
    match, result = _expression(table, "match"), _expression(table, "result")
    _check_bound(symbols(match) | symbols(result), arguments, where)
    for param in arguments.params:
        if param.type in ("text", "list") and param.name not in arguments.choices:
            problem = "no value of it can be drawn at random, so it needs an enum in `constraints`"
            raise InputError(f"{where}: params: {param.name}: {problem}")
    return RuleTemplate(name, arguments, match, result)
