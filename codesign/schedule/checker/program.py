"""Checking a whole program, phase by phase.

Loads and stores are followed here. Each atom's instructions go to the checker that the atom gives.
"""

from collections import defaultdict, deque
from collections.abc import Mapping
from typing import Any

from codesign.base.errors import located
from codesign.hardware.accelerator import Hardware
from codesign.hardware.isa import LOAD, STORE
from codesign.ir.workload import Workload
from codesign.schedule.checker.claims import Claim, Hosted, Started, Witness, WrongProgram, need
from codesign.schedule.checker.engines import Engines, Event
from codesign.schedule.checker.memories import Memories, Where, rows_at
from codesign.schedule.checker.units import Begun, UnitChecker


def check_program(
    mapping: Workload, hardware: Hardware | None, image: bytes | bytearray, witness: Witness
) -> int:
    """Follow a program and return the number of its instructions, or raise `WrongProgram`."""
    with located(f"{mapping.name}: its program is wrong"):
        return _Checker(mapping, hardware, image, witness).check()


class _Checker:
    def __init__(
        self,
        mapping: Workload,
        hardware: Hardware | None,
        image: bytes | bytearray,
        witness: Witness,
    ) -> None:
        self._hardware, self._witness = hardware, witness
        self._memories = Memories(mapping, hardware, image, witness.places, witness.views)
        self._engines = Engines(hardware, image) if hardware else None
        self._left = dict(self._memories.work)
        self._begun: dict[str, Begun] = {}
        self._units: dict[int, UnitChecker[Any]] = (
            {
                engine: hardware.atom(unit).checker(unit, self._memories)
                for unit, engine in hardware.units.items()
            }
            if hardware
            else {}
        )
        self._loaded: set[str] = set()
        self._pinned: set[str] = set()
        self._count = 0

    def check(self) -> int:
        if self._witness.preload:
            self._start(self._witness.preload)
            self._pinned = self._loaded - {"activations"}
        for phase in self._witness.phases:
            if isinstance(phase, Started):
                self._start(phase)
            else:
                self._host(phase)
        for call in self._left.values():
            raise WrongProgram(f"nothing computes {call.operation.name}")
        for tensor in self._memories.mapping.output_ids.values():
            self._memories.need_whole(tensor)
        return self._count

    def _host(self, phase: Hosted) -> None:
        need(phase.operation in self._left, "the host does an operation that is not left to do")
        call, memories = self._left.pop(phase.operation), self._memories
        with located(call.operation.name):
            homes = [memories.home(each.tensor) for each in (*call.operands, *call.results)]
            need(homes == list(phase.offsets), "the host is given other tensors")
            for read in call.operands:
                memories.need_whole(read.tensor)
            for write in call.results:
                memories.write_on_host(write.tensor)

    def _start(self, start: Started) -> None:
        if self._engines is None:
            raise WrongProgram("it starts an accelerator that it does not have")
        claims = defaultdict[int, deque[Claim]](deque)
        for each in start.claims:
            claims[each.engine].append(each)
        for event in self._engines.run(start.entry, start.entry_bytes):
            self._count += 1
            claim = claims[event.engine].popleft() if claims[event.engine] else None
            try:
                self._follow(event, claim)
            except WrongProgram as error:
                call = self._memories.work.get(claim.operation) if claim else None
                place = f"instruction {event.number:,} of {self._engines.names[event.engine]}"
                raise WrongProgram(
                    f"{place}{f', for {call.operation.name}' if call else ''}: {error}"
                ) from None
        for operation in self._begun.values():
            need(operation.is_done, f"part of {operation.call.operation.name} is never computed")
        need(all(each.is_idle for each in self._units.values()), "some sums are never finished")
        self._begun.clear()

    def _follow(self, event: Event, claim: Claim | None) -> None:
        if event.engine in (LOAD, STORE):
            return self._move(event)
        if claim is None or not (claim.operation in self._left or claim.operation in self._begun):
            raise WrongProgram("it is for no operation that is left to do")
        unit = self._units[event.engine]
        if call := self._left.pop(claim.operation, None):
            self._begun[claim.operation] = unit.begin(call)
        return unit.check(event, self._begun[claim.operation], claim.block)

    def _move(self, event: Event) -> None:
        assert self._hardware is not None
        fields, memories = event.fields, self._memories
        name, memory = list(self._hardware.memories.items())[fields["memory"]]
        bank = memories.banks[name][fields["bank"] % memory.banks]
        outside, local = (
            _rows(fields, *names) for names in (("offset", "stride"), ("local", "local_stride"))
        )
        need(fields["rows"] == 1 or fields["local_stride"] >= fields["length"], "its rows overlap")
        need(
            fields["rows"] * fields["length"] <= memory.bank_bytes, f"it is longer than {bank.name}"
        )
        if event.engine == STORE:
            memories.store(outside, bank.read(local, event), event)
            return
        need(
            name not in self._pinned, f"it loads over {name}, which must last from sample to sample"
        )
        if memory.aligned or memory.gathered:
            word = self._hardware.bus.bytes
            aligned = fields["rows"] == 1 and not (fields["offset"] | fields["local"]) % word
            need(aligned, f"{name} takes only whole words")
            grown = {**fields} | {"length": fields["length"] + -fields["length"] % word}
            outside, local = (
                _rows(grown, *names) for names in (("offset", "stride"), ("local", "local_stride"))
            )
        self._loaded.add(name)
        bank.write(local, memories.load(outside, event), event)


def _rows(fields: Mapping[str, int], first: str, stride: str) -> Where:
    return rows_at(fields[first], fields["rows"], fields[stride], fields["length"])
