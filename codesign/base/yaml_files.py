"""YAML as plain data, within limits."""

from typing import Any

import yaml

from codesign.base.errors import InputError
from codesign.base.files import MAX_NESTING

MAX_YAML_BYTES = 2**18
MAX_VALUES = 100_000  # counting what each alias repeats


class _Loader(yaml.SafeLoader):
    """Refuses a key given twice, which YAML would let the later win."""

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node, seen = super().compose_mapping_node(anchor), set()
        for key in (key for key, _ in node.value if isinstance(key, yaml.ScalarNode)):
            if key.value in seen:
                problem = f"the key {key.value!r} appears twice"
                raise yaml.MarkedYAMLError(problem=problem, problem_mark=key.start_mark)
            seen.add(key.value)
        return node


def parse_yaml(text: str, where: str) -> Any:
    if len(text) > MAX_YAML_BYTES:
        raise InputError(f"{where}: over the limit of {MAX_YAML_BYTES:,} characters")
    try:
        loader = _Loader(text)
        if (root := loader.get_single_node()) is None:
            return {}
        _check_size(root, where)
        return loader.construct_document(root)
    except yaml.MarkedYAMLError as error:
        mark = error.problem_mark
        place = f"line {mark.line + 1}, column {mark.column + 1}: " if mark else ""
        raise InputError(f"{where}: {place}not valid YAML: {error.problem}") from error
    except (yaml.YAMLError, ValueError, LookupError, AttributeError, RecursionError) as error:
        raise InputError(f"{where}: not valid YAML: {str(error)[:200]}") from error


def _check_size(root: yaml.Node, where: str) -> None:
    level, count = [root], 0
    for _ in range(MAX_NESTING + 1):
        parents = [node for node in level if not isinstance(node, yaml.ScalarNode)]
        if (count := count + sum(len(node.value) for node in parents)) > MAX_VALUES:
            raise InputError(f"{where}: over the limit of {MAX_VALUES:,} values")
        items = (item for node in parents for item in node.value)
        level = [node for item in items for node in (item if isinstance(item, tuple) else [item])]
        if not level:
            return
    raise InputError(f"{where}: nested deeper than the limit of {MAX_NESTING} levels")
