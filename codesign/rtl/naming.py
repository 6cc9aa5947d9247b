"""Names for the wires that Amaranth leaves anonymous, so that a trace or a timing report reads.

Amaranth names each signal that the source names, and numbers every other value: `\\$56`. Here a
register's next value becomes `busy$next`. Any other wire is called after the nearest named signal
that it feeds, as in `busy$3`; or if it feeds none, after one that feeds it.
"""

import re
from collections import Counter, defaultdict, deque
from collections.abc import Iterator

# After a dot, it is a port of the module that is being instantiated.
_ANONYMOUS = re.compile(r"(\.?)(\\(?:\$\d+|\$(?:signal|auto)\S*|port\$\S+)) ")
_IDENTIFIER = re.compile(r"\\\S+|(?<![\w'])[A-Za-z_][\w$]*")
_ASSIGNMENT = re.compile(r" *(?:assign |if \((.*?)\) )?([^=]+?) (<?)= (.*);")
_CONDITION = re.compile(r" *(?:end )?(?:else )?(?:if|casez) \((.*)\)")
_INSTANCE = re.compile(r"  (\S+) +(\S+) +\($")
_CONNECTION = re.compile(r"    \.(\S+?) ?\((.*)\)")
_IN_AN_INSTANCE = re.compile(r"^  (\S+) +\S+ +\($.*?^  \);$", re.MULTILINE | re.DOTALL)


def with_named_wires(modules: dict[str, str]) -> dict[str, str]:
    """Return the text of each module, by its name, with every numbered wire and port renamed."""
    names = {module: _names(text) for module, text in modules.items()}

    def renamed(text: str, own: dict[str, str], *, ports: bool) -> str:
        def replacement(found: re.Match[str]) -> str:
            is_wanted = bool(found[1]) == ports and found[2] in own
            return found[1] + own[found[2]] + " " if is_wanted else found[0]

        return _ANONYMOUS.sub(replacement, text)

    def instance(found: re.Match[str]) -> str:
        return renamed(found[0], names.get(found[1], {}), ports=True)

    return {
        module: _IN_AN_INSTANCE.sub(instance, renamed(text, names[module], ports=False))
        for module, text in modules.items()
    }


def _names(text: str) -> dict[str, str]:
    """Return a new name for each of a module's anonymous wires that touches a named one."""
    anonymous = {name for is_port, name in _ANONYMOUS.findall(text) if not is_port}
    sources, readers = defaultdict[str, list[str]](list), defaultdict[str, list[str]](list)
    registered: dict[str, str] = {}
    for target, read, is_next in _assignments(text):
        sources[target] += read
        for name in read:
            readers[name].append(target)
        if is_next:
            registered.setdefault(read[0], target)
    stems = {
        name: re.sub(r"\W", "_", name.lstrip("\\")).strip("_")
        for name in (*sources, *readers)
        if name not in anonymous and re.match(r"\\?[A-Za-z]", name)
    }
    for neighbours in (sources, readers):  # breadth first, so that the nearest name wins
        waiting = deque(stems)
        while waiting:
            for other in neighbours.get(name := waiting.popleft(), ()):
                if other in anonymous and other not in stems:
                    stems[other] = stems[name]
                    waiting.append(other)
    taken, counts = {name.lstrip("\\") for name in _IDENTIFIER.findall(text)}, Counter[str]()
    names = {}
    for wire, stem in stems.items():
        if wire in anonymous:
            is_next = wire in registered and registered[wire] not in anonymous
            name = f"{stem}$next" if is_next and stems.get(registered[wire]) == stem else ""
            while not name or name in taken:
                counts[stem] += 1
                name = f"{stem}${counts[stem]}"
            taken.add(name)
            names[wire] = name
    return names


def _assignments(text: str) -> Iterator[tuple[str, list[str], bool]]:
    """Yield each signal that is assigned, those that it reads, and whether that is its next value.

    A condition counts as read by the first assignment under it, and a wire on an instance's port
    as read by a signal with the name of both.
    """
    conditions: list[str] = []
    instance = ""
    for line in text.splitlines():
        if found := _ASSIGNMENT.match(line):
            read = _IDENTIFIER.findall(found[4])
            is_next = bool(found[3]) and read == [found[4].strip()]
            read += conditions + _IDENTIFIER.findall(found[1] or "")
            if targets := _IDENTIFIER.findall(found[2]):
                yield targets[0], read + targets[1:], is_next
            conditions = []
        elif found := _CONDITION.match(line):
            conditions += _IDENTIFIER.findall(found[1])
        elif found := _INSTANCE.match(line):
            instance = found[2].lstrip("\\")
        elif found := _CONNECTION.match(line):
            port = "" if _ANONYMOUS.match(found[1] + " ") else found[1].lstrip("\\")
            yield f"{instance}_{port}", _IDENTIFIER.findall(found[2]), False
