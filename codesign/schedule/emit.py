"""The table of some runs of steps: each step's traffic, with its flows put in their buffers."""

from collections import Counter
from collections.abc import Iterator
from itertools import chain
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, STORE, Fields
from codesign.hardware.memory import ACTIVATIONS, BIASES, LOOKUPS, SCALES, WEIGHTS
from codesign.hardware.tiling import Block, Place, Staging
from codesign.hardware.view import M
from codesign.schedule.buffers import Span
from codesign.schedule.constants import constant_of, constant_views, settled
from codesign.schedule.image import Image
from codesign.schedule.plan import AtomStep
from codesign.schedule.residency import Residency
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
        for step, traffic, spans in steps:
            flows, rings = traffic.movement.flows, []
            # An atom's own memories go on turning from one step of the run to the next.
            for flow, advance in zip(flows[: -len(spans)], traffic.advances, strict=False):
                name = hardware.memory_name(step.unit, flow.holds)
                size = hardware.memories[name].bank_bytes
                rings.append(_Ring(space_of(hardware, name), 0, size, turned[name]))
                turned[name] += advance
            rings += (_Ring(space_of(hardware, ACTIVATIONS, s.bank), *s[1:]) for s in spans)
            for tensor in (*(step.operands[flow.view.position] for flow in flows), *step.results):
                number = external.setdefault(tensor, len(external))
                rings.append(_Ring(first_external_space(hardware) + number, 0, 1))
            self.steps.append(PlacedStep(step, traffic, rings))
        self.times.append(times := steps[0][1].movement.blocks.times)
        self.runs.append((len(times), len(steps)))

    def table(self) -> Table:
        """Return the steps' rows in turn, with their engines, segments and addresses made real."""
        steps, traffics, rings = zip(*self.steps, strict=True)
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
        return Table(Instructions(engines[step, kind], segment, step, length), accesses)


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
        else:
            stores = column > call
            tensor = (
                step.results[column - call - 1] if stores else step.operands[flow.view.position]
            )
            transfer = Transfer(*shapes[column][number].tolist())
            transfer = transfer._replace(offset=image.tensor(tensor) + transfer.offset)
        if column > call:
            # A resident result is stored whole. Any other follows those that lie to its left.
            result = job.results[column - call - 1]
            beside = result.bytes(max(result.axes[-1].padding - block.n.start, 0))
            local += beside if flow.streamed else -placed.traffic.addresses.item(call, number)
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
    for at, (holds, view, streamed, _, every_block) in enumerate(movement.flows):
        address = placed.address(at, number) if finishes or every_block else None
        if holds != ACTIVATIONS:
            constants[holds] = address or 0
        elif address is None:
            places.append(_NOWHERE)
        else:
            pitch = movement.boxes.item(2, at, number) if streamed else view.pitch
            bank = placed.rings[at].space % hardware.scratchpads.banks
            places.append(Place(bank, address, view.bytes(pitch) * (M in view.loops)))
    for holds in residency.pinned(step.unit):
        if holds in constant_views(step.job, atom) and (finishes or holds == WEIGHTS):
            constant = constant_of(step, atom, holds, block)
            constants[holds] = residency.address(step.unit, holds, constant)
    weights = Place(0, constants[WEIGHTS], int(atom.weight_shape(step.job, *block.sizes)[1]))
    *operands, result = places
    bias, scale, table = (constants[holds] for holds in (BIASES, SCALES, LOOKUPS))
    return Staging(tuple(operands), weights, bias, scale, result, table)
