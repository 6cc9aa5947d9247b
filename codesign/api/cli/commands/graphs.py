"""The commands that check, convert, make and draw graphs."""

from argparse import Namespace
from collections.abc import Mapping
from typing import Any

from codesign.api.check import check as check_source
from codesign.api.check import in_dialect
from codesign.api.cli.commands.shared import (
    Outcome,
    chosen_source,
    counted,
    named_source,
    written,
)
from codesign.api.cli.tensors import tensor_files
from codesign.api.design import Design
from codesign.api.design_file import is_design_file
from codesign.base.errors import InputError
from codesign.base.files import as_path, check_destination
from codesign.ir.dtypes import Spec
from codesign.ir.issues import InvalidGraph, report


def check(arguments: Namespace) -> Outcome:
    data: dict[str, Any] = {"valid": True, "issues": [], "macs": None, "inputs": [], "outputs": []}
    try:
        workload = check_source(named_source(arguments), arguments.dialect, dict(arguments.dim))
    except InvalidGraph as error:
        invalid = {"valid": False, "issues": [issue.to_json() for issue in error.issues]}
        text = f"{arguments.source}: {report(error.issues).rstrip()}"
        return Outcome(data | invalid, text, passed=False)
    if workload is None:
        hint = "--dim sets its symbolic sizes"
        if is_design_file(arguments.source):
            hint = "--workload summarises one of its workloads"
        return Outcome(data, f"{arguments.source}: {report([])}\n  {hint}")

    def listed(ports: Mapping[str, Spec]) -> list[dict[str, Any]]:
        return [{"name": n, "shape": list(s.shape), "dtype": s.dtype} for n, s in ports.items()]

    operations = len(workload.graph.operations)
    lines = [
        f"{arguments.source}: {report([])}",
        f"  {counted(operations, 'operation')}, {counted(workload.macs, 'multiply-accumulate')}",
        *(f"  input  {name!r}: {spec}" for name, spec in workload.inputs.items()),
        *(f"  output {name!r}: {spec}" for name, spec in workload.outputs.items()),
        *(f"  no meaning is known for {name}" for name in dict.fromkeys(workload.unrunnable)),
    ]
    data["macs"] = workload.macs
    ports = {"inputs": listed(workload.inputs), "outputs": listed(workload.outputs)}
    return Outcome(data | ports, "\n".join(lines))


def convert(arguments: Namespace) -> Outcome:
    check_destination(as_path(arguments.output), ".json")
    source = chosen_source(arguments)
    workload = source.to_loom() if isinstance(source, Design) else source
    if arguments.dialect is not None:
        workload = in_dialect(workload, arguments.dialect)
    if arguments.shard and arguments.dialect == "operation":
        raise InputError("the operation dialect has no shards; leave out --shard or --dialect")
    for operation in dict.fromkeys(name for _, name in arguments.shard):
        counts = [pair for pairs, name in arguments.shard if name == operation for pair in pairs]
        parts = dict(counts)
        if len(counts) > (1 if None in parts else len(parts)):
            raise InputError(f"--shard cuts {operation or 'each operation'} in two different ways")
        workload = workload.shard(parts.get(None, parts), operation)
    return written(workload.save(arguments.output))


def einsum(arguments: Namespace) -> Outcome:
    from codesign.frontends.einsum import einsum as make
    from codesign.ir.sparse.notation import parse

    check_destination(as_path(arguments.output), ".json")
    formats = {name: format for name, _, format in arguments.tensor if format}
    if arguments.format is not None:
        formats[parse(arguments.expression).result.tensor] = arguments.format
    workload = make(arguments.expression, tensor_files(arguments), formats)
    saved = written(workload.save(arguments.output))
    ports = (*workload.inputs.items(), *workload.outputs.items())
    return saved._replace(text="\n".join([*(f"{k}: {spec}" for k, spec in ports), saved.text]))


def show(arguments: Namespace) -> Outcome:
    from codesign.api.show import show as draw

    options = {"only": arguments.only, "dims": dict(arguments.dim)}
    return written(draw(named_source(arguments), arguments.view, **options).save(arguments.output))
