"""Which tensors of a launch stay on chip, and where all its buffers lie.

A tensor is *resident* if it goes from the step that makes it to a reader without being loaded.
`allocate` starts with every buffer that a later step could read in place and that fits a bank. It
then places the steps in order. When a step's buffers do not fit, it evicts the largest resident
buffer in their way, and goes back to the step that first wrote that one. The parts of a joint
buffer that is evicted may still stay, each by itself. A tensor that is read within its own group
stays in any case, in a rolling buffer.

Nothing else decides this. The search costs a step before the steps around it are chosen, so it asks
`bytes_needed` and `fits_bank` what `allocate` is likely to keep. Every design that it lists is
then timed with what `allocate` does keep.
"""

from collections import defaultdict
from collections.abc import Callable, Hashable, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any, TypeAlias

from codesign.base.errors import InputError
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, STORE
from codesign.hardware.memory import Scratchpads
from codesign.ir.dtypes import BYTES, Spec
from codesign.schedule.buffers import (
    RESULT,
    Span,
    Surroundings,
    Wanted,
    first_fit,
    spread,
    streamed_bytes,
)
from codesign.schedule.groups import bands_of, in_groups, members_of, misfit
from codesign.schedule.homes import Home, Joint, joints_of, read_in_place
from codesign.schedule.steps import AtomStep


@dataclass
class Allocation:
    """Where the data of one launch lies. The lists have an entry for each step."""

    resident: dict[str, Span] = field(default_factory=dict)  # by the name that homes give it
    rolling: set[str] = field(default_factory=set)  # those that hold only some bands at a time
    # The home of each of a step's activations and then of its result, or None if it is streamed.
    homes: list[list[Home | None]] = field(default_factory=list)
    # The slots that stream those, by operand position, with `RESULT` for the result.
    slots: list[dict[int, Span]] = field(default_factory=list)


Allocator: TypeAlias = Callable[[Sequence[AtomStep], Hardware], Allocation]


class UnfitGroup(InputError):
    """Some steps cannot run as one group on this hardware."""


def fits_bank(bytes_needed: int, scratchpads: Scratchpads) -> Any:
    """Return whether a tensor that needs so many bytes may be resident."""
    return bytes_needed <= scratchpads.bank_bytes


def bytes_needed(specs: Sequence[Spec], readers: Mapping[int, Sequence[int]]) -> list[int]:
    """Return the bytes of a bank that each tensor needs to be resident, before any is fused away.

    The tensors are in the order in which they are made, and `readers` lists those that are made
    from each. One that waits for a later reader shares a bank with those that are made meanwhile.
    """
    needed = [spec.bytes for spec in specs]
    for waiting, reading in readers.items():
        for other in range(reading[0], reading[-1]):
            both = specs[waiting].bytes + specs[other].bytes
            needed[other] = max(needed[other], both)
            if specs[other].dtype in BYTES:  # wider ones never leave an epilogue
                needed[waiting] = max(needed[waiting], both)
    return needed


class Uses:
    """Which buffers the steps of one launch could use in place, given some joint ones."""

    def __init__(
        self, steps: Sequence[AtomStep], hardware: Hardware, joints: Mapping[str, Joint]
    ) -> None:
        self.groups = in_groups(steps)
        self.sizes = {s.results[0]: s.result_specs[0].bytes for s in steps if len(s.results) == 1}
        homes = {tensor: Home(tensor) for tensor in self.sizes}
        for name, joint in joints.items():
            homes |= joint.parts
            self.sizes[name] = joint.size
        self.rings = _rings(steps, self.groups, hardware)
        self.homes: list[list[Home | None]] = []
        self.first: dict[str, int] = {}  # the first group that writes each buffer
        self.last: dict[str, int] = {}  # and the last that uses it, if any reads it
        for number, group in enumerate(self.groups):
            for step in steps[group.start : group.stop]:
                own, result = list(read_in_place(step, homes, hardware)), homes.get(step.results[0])
                # An operand and its residual are read in the same cycles, and so from two banks.
                if step.job.epilogue.residual and _buffer(own[0]) == _buffer(own[-1]):
                    own[-1] = None
                self.last.update((home.buffer, number) for home in own if home)
                if result:
                    self.first.setdefault(result.buffer, number)
                    self.last.update({result.buffer: number} if result.buffer in self.last else {})
                self.homes.append([*own, result])

    def homes_of(self, index: int, number: int, kept: Mapping[str, object]) -> list[Home | None]:
        """Return the homes of a step in the group `number`, if only those `kept` are whole."""
        return [
            home
            if home
            and (
                home.buffer in kept
                or (home.buffer in self.rings and self.first[home.buffer] == number)
            )
            else None
            for home in self.homes[index]
        ]


def _buffer(home: Home | None) -> str:
    return home.buffer if home else ""


def _rings(
    steps: Sequence[AtomStep], groups: Sequence[range], hardware: Hardware
) -> dict[str, int]:
    """Return the bytes of a rolling buffer for each tensor that is read within its own group."""
    rings: dict[str, int] = {}
    for own in (steps[group.start : group.stop] for group in groups if len(group) > 1):
        if cause := misfit(own, hardware):
            raise UnfitGroup(f"the group from {own[0].name} to {own[-1].name}: {cause}")
        sizes = bands_of(members_of(own), wraps=bool(hardware.scratchpads.rolling)).rings
        rings |= {step.results[0]: size for step, size in zip(own, sizes, strict=True) if size}
    return rings


def allocate(
    steps: Sequence[AtomStep], hardware: Hardware, *, keep_on_chip: bool = True
) -> Allocation:
    """Decide which tensors of one launch are resident, and return where all its buffers lie."""
    possible = joints_of(steps, hardware) if keep_on_chip else {}
    rolled = set(_rings(steps, in_groups(steps), hardware)) if possible else set()
    while True:
        joints, taken = {}, set(rolled)
        for name, joint in possible.items():
            if fits_bank(joint.size, hardware.scratchpads) and taken.isdisjoint(joint.parts):
                joints[name] = joint
                taken.update(joint.parts)
        uses = Uses(steps, hardware, joints)
        found = _Placer(steps, hardware, uses, keep_on_chip).place(joints)
        if isinstance(found, Allocation):
            return found
        del possible[found]


class _Placer:
    """One attempt to place the steps of a launch, with one set of joint buffers."""

    def __init__(
        self, steps: Sequence[AtomStep], hardware: Hardware, uses: Uses, keep_on_chip: bool
    ) -> None:
        self._steps, self._hardware, self._uses = steps, hardware, uses
        self._kept = {
            name: uses.sizes[name]
            for name, last in uses.last.items()
            if keep_on_chip and last > uses.first[name]
            if fits_bank(uses.sizes[name], hardware.scratchpads)
        }
        self._partners: dict[str, str] = {}  # each operand's residual, and the reverse
        for step, homes in zip(steps, uses.homes, strict=True):
            if step.job.epilogue.residual and (x := homes[0]) and (y := homes[-2]):
                self._partners |= {x.buffer: y.buffer, y.buffer: x.buffer}

    def place(self, joints: Mapping[str, Joint]) -> Allocation | str:
        """Return the allocation, or else the name of a joint buffer that must be given up."""
        uses, kept, result = self._uses, self._kept, Allocation()
        live_after: list[dict[str, Span]] = []
        while (number := len(live_after)) < len(uses.groups):
            group, earlier = uses.groups[number], live_after[-1] if live_after else {}
            live = {n: span for n, span in earlier.items() if uses.last[n] >= number and n in kept}
            homes = [uses.homes_of(index, number, kept) for index in group]
            if len(group) > 1:
                slots = self._place_group(group, homes, live)
            else:
                slots = self._place_step(group.start, homes[0], live, earlier)
            if slots is not None:
                live_after.append(live)
                result.homes += homes
                result.slots += slots
                continue
            wanted = (*live, *(_buffer(own[-1]) for own in homes))
            if not (in_the_way := [name for name in wanted if name in kept]):
                first, last = self._steps[group[0]].name, self._steps[group[-1]].name
                hint = (
                    ""
                    if self._hardware.scratchpads.rolling
                    else "; with rolling = 1 a window's may be smaller"
                )
                raise UnfitGroup(f"the group from {first} to {last}: its buffers do not fit{hint}")
            evicted = max(self._at_odds(group, homes, live) or in_the_way, key=kept.__getitem__)
            if evicted in joints:
                return evicted
            del kept[evicted]
            back = uses.groups[uses.first[evicted]].start  # no earlier step knew of it
            del live_after[uses.first[evicted] :], result.homes[back:], result.slots[back:]
        result.rolling = uses.rings.keys() - kept.keys()
        result.resident = {n: live_after[uses.first[n]][n] for n in (*kept, *result.rolling)}
        return result

    def _at_odds(
        self, group: range, homes: Sequence[Sequence[Home | None]], live: Mapping[str, Span]
    ) -> list[str]:
        """Return an operand and its residual that lie in one bank, if any do."""
        for index, own in zip(group, homes, strict=True):
            pair = [_buffer(own[0]), _buffer(own[-2])]
            is_pair = self._steps[index].job.epilogue.residual and live.keys() >= {*pair}
            if is_pair and live[pair[0]].bank == live[pair[1]].bank:
                return pair
        return []

    def _place_step(
        self,
        index: int,
        homes: Sequence[Home | None],
        live: dict[str, Span],
        earlier: Mapping[str, Span],
    ) -> list[dict[int, Span]] | None:
        """Return a step's slots, and add any new buffer to `live`; or None if they do not fit."""
        step, scratchpads, result = (
            self._steps[index],
            self._hardware.scratchpads,
            _buffer(homes[-1]),
        )
        streamed = zip(streamed_bytes(step).items(), homes, strict=True)
        sizes = dict(slot for slot, home in streamed if not home)
        if is_new := result and result not in live:
            sizes[RESULT] = self._kept[result]
        # Another atom may still be working on what the last step read.
        lingers = index and self._steps[index - 1].unit != step.unit
        partner = live.get(self._partners.get(result, ""))
        around = Surroundings(
            tuple(live.values()), (*earlier.values(),) if lingers else (), partner
        )
        residual = step.job.activations[-1].position if step.job.epilogue.residual else None
        banks = _operand_banks([live.get(_buffer(h)) for h in homes], residual, scratchpads.banks)
        if (found := first_fit(tuple(sizes.items()), banks, residual, around, scratchpads)) is None:
            return None
        slots = dict(found)
        if is_new:
            live[result] = slots.pop(RESULT)
        return [slots]

    def _place_group(
        self, group: range, homes: Sequence[Sequence[Home | None]], live: dict[str, Span]
    ) -> list[dict[int, Span]] | None:
        """Do for a group what `_place_step` does for one step."""
        sizes: dict[Hashable, int] = {}  # a resident buffer goes by its name, a slot by its place
        writers, readers = (defaultdict[Hashable, set[int]](set) for _ in range(2))
        slots: list[dict[int, Hashable]] = []
        apart = []
        for index, own in zip(group, homes, strict=True):
            step, keys = self._steps[index], []
            slots.append({})
            for (position, size), home in zip(streamed_bytes(step).items(), own, strict=True):
                keys.append(key := home.buffer if home else (index, position))
                ours, theirs = (writers, readers) if position == RESULT else (readers, writers)
                ours[key].add(self._hardware.units[step.unit])
                if home:
                    sizes[key] = self._kept.get(home.buffer) or self._uses.rings[home.buffer]
                else:
                    sizes[key], slots[-1][position] = size, key
                    theirs[key].add(STORE if position == RESULT else LOAD)
            apart += [(keys[0], keys[-2])] if step.job.epilogue.residual else []
        numbers = {key: number for number, key in enumerate(sizes)}
        wanted = tuple(
            Wanted(size, frozenset(writers[key]), frozenset(readers[key]), live.get(str(key)))
            for key, size in sizes.items()
        )
        pairs = tuple((numbers[x], numbers[y]) for x, y in apart)
        if (spans := spread(wanted, pairs, (*live.values(),), self._hardware.scratchpads)) is None:
            return None
        live.update((key, spans[number]) for key, number in numbers.items() if isinstance(key, str))
        return [{position: spans[numbers[key]] for position, key in own.items()} for own in slots]


def _operand_banks(
    spans: Sequence[Span | None], residual: int | None, count: int
) -> tuple[int, ...]:
    """Return the banks in which a step's operands may lie, the best first.

    `spans` has those of its activations and of its result that are on chip already.
    """
    first, second, result = spans[0], spans[-2] if residual else None, spans[-1]
    start = first.bank if first else result.bank + 1 if result else 0
    banks = [(start + turn) % count for turn in range(1 if first and residual else count)]
    return tuple(bank for bank in banks if not second or bank != second.bank)
