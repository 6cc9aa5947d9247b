"""The table of some runs of steps: each step's traffic, with its flows put in their buffers."""

from collections import Counter
from collections.abc import Hashable, Iterator
from typing import NamedTuple

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, STORE, Fields
from codesign.hardware.memory import ACTIVATIONS, BIASES, SCALES, WEIGHTS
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


class PlacedStep(NamedTuple):
    """A step's traffic with real addresses, by flow and block."""

    step: AtomStep
    traffic: Traffic
    banks: list[int]  # by flow
    addresses: Array


class Emitter:
    """Collects steps into one table. A run is one step in segments, or several in one segment."""

    def __init__(self, hardware: Hardware) -> None:
        self._hardware = hardware
        self._instructions: list[Array] = []
        self._accesses: list[Array] = []
        self._rows = self._first_segment = 0
        self.times: list[Array] = []  # for each run, how many segments each of its own stands for
        self.runs: list[tuple[int, int]] = []  # the segments and the steps of each

    def add_run(self, steps: list[tuple[AtomStep, Traffic, tuple[Span, ...]]]) -> list[PlacedStep]:
        """Add steps, each with the buffers of its activations and then of its result."""
        turned, spaces = Counter[str](), dict[Hashable, int]()
        placed = [self._add_step(*each, turned, spaces) for each in steps]
        self.times.append(times := steps[0][1].movement.blocks.times)
        self.runs.append((len(times), len(steps)))
        self._first_segment += len(times)
        return placed

    def table(self) -> Table:
        return Table(
            Instructions(*np.concatenate(self._instructions, axis=1)),
            Accesses(*np.concatenate(self._accesses, axis=1)),
        )

    def _add_step(
        self,
        step: AtomStep,
        traffic: Traffic,
        spans: tuple[Span, ...],
        turned: Counter[str],
        external: dict[Hashable, int],
    ) -> PlacedStep:
        """`turned` has how far the run has turned each ring, and `external` numbers its tensors."""
        hardware, movement = self._hardware, traffic.movement
        flows, own = movement.flows, len(movement.flows) - len(spans)
        buffers = []
        for flow, advance in zip(flows[:own], traffic.advances, strict=False):
            name = hardware.memory_name(step.unit, flow.holds)
            buffers.append(
                (space_of(hardware, name), 0, hardware.memories[name].bank_bytes, turned[name])
            )
            turned[name] += advance
        buffers += [(space_of(hardware, ACTIVATIONS, s.bank), s.address, s.size, 0) for s in spans]
        space, base, ring, phase = np.array(buffers).T[..., None]
        addresses = base + (traffic.addresses + phase) % ring

        engines = [
            *[LOAD] * (len(flows) - 1),
            hardware.units[step.unit],
            *[STORE] * len(step.results),
        ]
        rows = np.empty((4, len(movement.column)), np.int64)
        rows[0] = np.take(engines, movement.column)
        rows[1] = movement.blocks.segment[movement.block] + self._first_segment
        rows[2], rows[3] = len(self._instructions), traffic.length
        self._instructions.append(rows)

        row, flow, block, writes = movement.accesses
        where = space[flow, 0], addresses[flow, block], traffic.sizes[flow, block]
        self._accesses.append(np.array([row + self._rows, *where, writes]))
        # Only a step that shares its segment can load what another has stored in it.
        if not step.tiling.segment:
            tensors = [*(step.operands[each.view.position] for each in flows), *step.results]
            numbers = [external.setdefault(tensor, len(external)) for tensor in tensors]
            row, column = movement.external
            spaces, ones = (
                np.take(numbers, column) + first_external_space(hardware),
                np.ones_like(row),
            )
            self._accesses.append(
                np.array([row + self._rows, spaces, 0 * ones, ones, column >= len(flows)])
            )
        self._rows += rows.shape[1]
        return PlacedStep(step, traffic, [0] * own + [span.bank for span in spans], addresses)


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
    skipped = {column: np.broadcast_to(each, count) for column, each in movement.skipped.items()}
    for column, number in zip(movement.column.tolist(), movement.block.tolist(), strict=True):
        block = block_at(placed, number)
        if column == call:
            staging = _staging(placed, hardware, residency, block, number)
            yield atom.instruction(job, block, staging, step.tiling.taps)
            continue
        flow, local = flows[own := min(column, call)], placed.addresses.item(own, number)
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
            # A resident result is stored whole, from the first byte of its buffer.
            local -= 0 if flow.streamed else placed.traffic.addresses.item(call, number)
            local += skipped[column].item(number)
        memory = hardware.memory_numbers[hardware.memory_name(step.unit, flow.holds)]
        yield {"memory": memory, "bank": placed.banks[own], "local": local, **transfer._asdict()}


def block_at(placed: PlacedStep, number: int) -> Block:
    starts, sizes = (each[:, number].tolist() for each in placed.traffic.movement.blocks[:2])
    return Block(*(range(start, start + size) for start, size in zip(starts, sizes, strict=True)))


def _staging(
    placed: PlacedStep, hardware: Hardware, residency: Residency, block: Block, number: int
) -> Staging:
    """Return where a block's data lies. One that leaves its sums open has only two operands."""
    step, movement = placed.step, placed.traffic.movement
    atom, finishes = hardware.tiled_atom(step.unit), movement.finishes[number]
    places, constants = [], dict.fromkeys((WEIGHTS, BIASES, SCALES), 0)
    for at, (holds, view, streamed, _, every_block) in enumerate(movement.flows):
        address = placed.addresses.item(at, number) if finishes or every_block else None
        if holds != ACTIVATIONS:
            constants[holds] = address or 0
        elif address is None:
            places.append(_NOWHERE)
        else:
            pitch = movement.boxes.item(2, at, number) if streamed else view.pitch
            places.append(Place(placed.banks[at], address, view.bytes(pitch) * (M in view.loops)))
    for holds in residency.pinned(step.unit):
        if holds in constant_views(step.job, atom) and (finishes or holds == WEIGHTS):
            constant = constant_of(step, atom, holds, block)
            constants[holds] = residency.address(step.unit, holds, constant)
    weights = Place(0, constants[WEIGHTS], int(atom.weight_shape(step.job, *block.sizes)[1]))
    return Staging(tuple(places[:-1]), weights, constants[BIASES], constants[SCALES], places[-1])
