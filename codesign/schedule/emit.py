"""The table of some runs of steps: each step's traffic, with its flows put in their buffers."""

from collections import Counter
from collections.abc import Iterator, Sequence
from itertools import chain
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, STORE, Fields
from codesign.hardware.memory import ACTIVATIONS, BIASES, LOOKUPS, SCALES, WEIGHTS
from codesign.hardware.tiling import Block, Place, Staging
from codesign.hardware.view import M
from codesign.ir.runs import FILL
from codesign.schedule.buffers import Span
from codesign.schedule.constants import constant_of, constant_views, settled
from codesign.schedule.groups import bands_of, in_groups, members_of
from codesign.schedule.image import Image
from codesign.schedule.residency import Residency
from codesign.schedule.steps import AtomStep
from codesign.schedule.table import (
    Accesses,
    Instructions,
    Table,
    Transfer,
    first_external_space,
    space_of,
)
from codesign.schedule.traffic import Traffic

_NOWHERE = Place(0, 0, 0)


class _Ring(NamedTuple):
    """Where a flow lies: `size` bytes from `base` of a space, which it enters at `phase`."""

    space: int
    base: int
    size: int
    phase: int = 0


class PlacedStep(NamedTuple):
    """A step's traffic, with a ring for each flow, and then for each of its external tensors."""

    step: AtomStep
    traffic: Traffic
    rings: list[_Ring]
    leader: int  # the number of the first step of its group, or its own
    turns: Array | None  # in a group, the place of each of its blocks among all of the group's

    def address(self, flow: int, block: int) -> int:
        """Return where a block's part of a flow begins, in that flow's bank."""
        _, base, size, phase = self.rings[flow]
        return base + (int(self.traffic.addresses.item(flow, block)) + phase) % size


class Emitter:
    """Collects steps into one table. A run is one step in segments, or several in one segment."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self.steps: list[PlacedStep] = []
        self.times: list[Array] = []  # for each run, how many segments each of its own stands for
        self.runs: list[tuple[int, int]] = []  # the segments and the steps of each

    def add_run(self, steps: list[tuple[AtomStep, Traffic, tuple[Span, ...]]]) -> None:
        """Add steps, each with the buffers of its activations and then of its result."""
        hardware, turned, external = self._hardware, Counter[str](), dict[str, int]()
        turns = _turns([step for step, _, _ in steps], hardware, len(self.steps))
        for (step, traffic, spans), own in zip(steps, turns, strict=True):
            flows, rings = traffic.movement.flows, []
            # An atom's own memories go on turning from one step of the run to the next.
            for flow, advance in zip(flows[: -len(spans)], traffic.advances, strict=False):
                name = hardware.memory_name(step.unit, flow.holds)
                size = hardware.memories[name].bank_bytes
                rings.append(_Ring(space_of(hardware, name), 0, size, turned[name]))
                turned[name] += advance
            rings += (_Ring(space_of(hardware, ACTIVATIONS, s.bank), *s[1:]) for s in spans)
            read = (
                step.sources(f.view) if f.strips else [step.operands[f.view.position]]
                for f in flows
            )
            for tensor in chain(*read, step.results):
                number = external.setdefault(tensor, len(external))
                rings.append(_Ring(first_external_space(hardware) + number, 0, 1))
            self.steps.append(PlacedStep(step, traffic, rings, *own))
        self.times.append(times := steps[0][1].movement.blocks.times)
        self.runs.append((len(times), len(steps)))

    def table(self) -> Table:
        """Return the steps' rows in turn, with their engines, segments and addresses made real."""
        steps, traffics, rings, *_ = zip(*self.steps, strict=True)
        movements, (segments, run_steps) = [t.movement for t in traffics], np.array(self.runs).T

        kind, segment = np.concatenate([each.rows for each in movements], axis=1)
        row_counts = np.array([len(each.length) for each in traffics])
        step = np.repeat(np.arange(len(steps)), row_counts)
        engines = np.array([(LOAD, STORE, self._hardware.units[each.unit]) for each in steps])
        segment += np.repeat(_starts(segments), run_steps)[step]
        length = np.concatenate([each.length for each in traffics])

        row, ring, writes = np.concatenate([each.accesses for each in movements], axis=1)
        address, size = np.concatenate([each.accessed for each in traffics], axis=1)
        counts = [each.accesses.shape[1] for each in movements]
        row += np.repeat(_starts(row_counts), counts)
        ring += np.repeat(_starts(np.array(list(map(len, rings)))), counts)
        space, base, ring_size, phase = (
            np.take(column, ring) for column in zip(*chain(*rings), strict=True)
        )
        accesses = Accesses(row, space, base + (address + phase) % ring_size, size, writes)
        instructions = Instructions(engines[step, kind], segment, step, length)
        if (order := self.order()) is None:
            return Table(instructions, accesses)
        accesses = _unwrapped(accesses._replace(row=order.argsort()[row]), base, ring_size)
        return Table(Instructions(*(column[order] for column in instructions)), accesses)

    def shapes(self) -> Transfer:
        """Return the rows and the stride of each row of the table, if that is a transfer."""
        found = []
        for movement in (each.traffic.movement for each in self.steps):
            found.append(own := np.tile([[1], [0]], len(movement.column)))
            for column, transfer in movement.transfers.items():
                blocks = movement.block[here := movement.column == column]
                own[:, here] = transfer.rows[blocks], transfer.stride[blocks]
            for column, pieces in movement.pieces.items():
                here = movement.column == column
                own[0, here], own[1, here] = pieces.transfer.rows, pieces.transfer.stride
        order = self.order()
        rows, stride = np.concatenate(found, axis=1)[:, slice(None) if order is None else order]
        return Transfer(0, 0, rows, stride)

    def order(self) -> Array | None:
        """Return the steps' rows in the order of the table, or None if no step is in a group."""
        if all(each.turns is None for each in self.steps):
            return None
        keys = []
        for _, traffic, _, leader, turns in self.steps:
            block = traffic.movement.block
            keys.append((leader << 32) + (block if turns is None else turns[block]))
        return np.concatenate(keys).argsort(kind="stable")


def _turns(
    steps: Sequence[AtomStep], hardware: Hardware, first: int
) -> Iterator[tuple[int, Array | None]]:
    """Yield each step's leader and turns, given the number of the first step."""
    for group in in_groups(steps):
        if len(group) == 1:
            yield first + group.start, None
            continue
        members = members_of(steps[group.start : group.stop])
        for turns in bands_of(members, wraps=bool(hardware.scratchpads.rolling)).turns:
            yield first + group.start, turns


def _unwrapped(accesses: Accesses, base: Array, ring_size: Array) -> Accesses:
    """Return the accesses, with each that wraps round its ring cut in two."""
    over = accesses.address + accesses.size - (base + ring_size)
    heads = accesses._replace(size=accesses.size - np.maximum(over, 0))
    tails = accesses._replace(address=base, size=over)
    return Accesses(*(np.append(a, b[over > 0]) for a, b in zip(heads, tails, strict=True)))


def _starts(counts: Array) -> Array:
    """Return where each of some stretches begins, if they have those lengths and follow in turn."""
    return np.asarray(counts.cumsum() - counts)


def fields_of(
    placed: PlacedStep, hardware: Hardware, image: Image, residency: Residency
) -> Iterator[Fields]:
    """Yield the fields of each of a step's rows, and reserve what they load in the image."""
    step, movement = placed.step, placed.traffic.movement
    atom, job = hardware.tiled_atom(step.unit), settled(step, image.mapping)
    flows, call = movement.flows, len(movement.flows) - 1
    count = len(movement.finishes)
    shapes = {
        column: np.array([np.broadcast_to(part, count) for part in transfer]).T
        for column, transfer in movement.transfers.items()
    }
    pieces = {
        column: iter(np.array([own.source, own.value, own.local, *own.transfer]).T.tolist())
        for column, own in movement.pieces.items()
    }
    for column, number in zip(movement.column.tolist(), movement.block.tolist(), strict=True):
        block = block_at(placed, number)
        if column == call:
            staging = _staging(placed, hardware, residency, block, number)
            yield atom.instruction(job, block, staging, step.tiling.taps)
            continue
        flow, local = flows[own := min(column, call)], placed.address(own, number)
        if flow.packed:
            constant = constant_of(step, atom, flow.holds, block)
            transfer = Transfer(image.reserve(*constant), constant.size)
        elif flow.strips:
            source, value, within, offset, *shape = next(pieces[column])
            if source == FILL:
                offset += image.fill(value, flow.view.dtype, flow.strips.cols)
            else:
                offset += image.tensor(step.sources(flow.view)[source])
            # Only a memory of the atom's own is a ring that a buffer may wrap round.
            _, base, size, _ = placed.rings[own]
            transfer, local = Transfer(offset, *shape), base + (local + within - base) % size
        else:
            stores = column > call
            tensor = (
                step.results[column - call - 1] if stores else step.operands[flow.view.position]
            )
            transfer = Transfer(*shapes[column][number].tolist())
            transfer = transfer._replace(offset=image.tensor(tensor) + transfer.offset)
        if column > call:
            # A result follows those that lie to its left.
            result = job.results[column - call - 1]
            local += result.bytes(max(result.axes[-1].padding - block.n.start, 0))
        memory, bank = divmod(placed.rings[own].space, hardware.scratchpads.banks)
        yield {"memory": memory, "bank": bank, "local": local, **transfer._asdict()}


def block_at(placed: PlacedStep, number: int) -> Block:
    starts, sizes = (each[:, number].tolist() for each in placed.traffic.movement.blocks[:2])
    return Block(*(range(start, start + size) for start, size in zip(starts, sizes, strict=True)))


def _staging(
    placed: PlacedStep, hardware: Hardware, residency: Residency, block: Block, number: int
) -> Staging:
    """Return where a block's data lies. One that leaves its sums open has only two operands."""
    step, movement = placed.step, placed.traffic.movement
    atom, finishes = hardware.tiled_atom(step.unit), movement.finishes[number]
    places, constants = [], dict.fromkeys((WEIGHTS, BIASES, SCALES, LOOKUPS), 0)
    for at, flow in enumerate(movement.flows):
        is_used = finishes or flow.every_block
        if flow.holds != ACTIVATIONS:
            constants[flow.holds] = placed.address(at, number) if is_used else 0
        else:
            places.append(_place(placed, at, number, hardware) if is_used else _NOWHERE)
    for holds in residency.pinned(step.unit):
        if holds in constant_views(step.job, atom) and (finishes or holds == WEIGHTS):
            constant = constant_of(step, atom, holds, block)
            constants[holds] = residency.address(step.unit, holds, constant)
    weights = Place(0, constants[WEIGHTS], int(atom.weight_shape(step.job, *block.sizes)[1]))
    *operands, result = places
    bias, scale, table = (constants[holds] for holds in (BIASES, SCALES, LOOKUPS))
    return Staging(tuple(operands), weights, bias, scale, result, table)


def _place(placed: PlacedStep, at: int, number: int, hardware: Hardware) -> Place:
    """Return where a block's part of the flow `at` lies among the activations."""
    flow, (space, base, size, _) = placed.traffic.movement.flows[at], placed.rings[at]
    view, (_, rows, cols) = flow.view, placed.traffic.movement.boxes[:, at, number].tolist()
    stride = view.bytes(cols) if flow.streamed else flow.place_of(view.pitch)
    bank, address = space % hardware.scratchpads.banks, placed.address(at, number)
    pixel = view.bytes(flow.pitch) * view.is_image
    place = Place(bank, address, stride * (M in view.loops), pixel)
    room = base + size - address
    return place._replace(wrap=room, ring=size) if (rows - 1) * stride >= room else place
