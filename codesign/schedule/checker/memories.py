"""Memories that hold tags in place of values.

Each byte of each tensor has a *home*: its address in the image, or one past the image's end if the
tensor never leaves the chip. A byte on chip holds the home of the byte that it is a copy of. So a
load copies addresses, and an operand is right if its tags are the homes of the right elements.
"""

from collections.abc import Collection, Mapping, Sequence
from functools import lru_cache
from typing import Any, TypeAlias

import numpy as np

from codesign.base.arrays import Array
from codesign.hardware.accelerator import Hardware
from codesign.ir.folding import Call
from codesign.ir.sparse.tensor import parts_of
from codesign.ir.workload import Workload
from codesign.schedule.checker.claims import WrongProgram, need
from codesign.schedule.checker.engines import Event
from codesign.schedule.checker.views import VALUES, labels_of

NOTHING = -1
_MOST_LABELLED = 8  # tensors whose labels are kept at once
Where: TypeAlias = slice | Array

# What a byte of the image is; or else the number of the store that wrote it, from `_STORED`.
_CONSTANT, _GIVEN, _STORED, _UNWRITTEN = 0, 1, 2, 2**31 - 1


def rows_at(first: int, rows: int, stride: int, length: int) -> Where:
    """Return the addresses of `rows` runs of bytes: a slice if they follow one another."""
    if rows == 1 or stride == length:
        return slice(first, first + rows * length)
    return np.arange(rows)[:, None] * stride + np.arange(first, first + length)


def listed(where: Where) -> Array:
    return np.arange(where.start, where.stop) if isinstance(where, slice) else where


def bytes_at(addresses: Array, size: int) -> Array:
    """Return the address of each byte of those elements, along one more axis."""
    return addresses[..., None] + np.arange(size) if size > 1 else addresses[..., None]


def _span(where: Where) -> tuple[int, int]:
    if isinstance(where, slice):
        return where.start, where.stop
    return int(where.min(initial=0)), int(where.max(initial=0)) + 1


class Bank:
    """One bank of a memory on chip, which checks that the tokens order every access to it.

    It has one read port and one write port, so its readers must follow one another, and so must its
    writers. Each byte is marked with its latest reader and writer. An access that follows the
    latest rival among its bytes then follows them all.
    """

    def __init__(self, name: str, size: int, engines: Sequence[str], *, wraps: bool) -> None:
        self.name, self._size, self._engines, self._wraps = name, size, engines, wraps
        self._tags = np.full(size, NOTHING, np.int64)
        self._marks = {verb: np.zeros(size, np.int32) for verb in ("read", "write")}
        self._users: dict[str, list[Event]] = {"read": [], "write": []}

    def read(self, where: Where, event: Event) -> Array:
        where = self._use(where, event, "read", "write")
        return self._tags[where]

    def write(self, where: Where, tags: Array, event: Event) -> None:
        where = self._use(where, event, "write", "read")
        self._tags[where] = tags.ravel() if isinstance(where, slice) else tags.reshape(where.shape)

    def _use(self, where: Where, event: Event, verb: str, other: str) -> Where:
        """Record that the event reads or writes those bytes, and return them within the bank."""
        first, end = _span(where)
        if first < 0 or end > self._size:
            need(self._wraps, f"it would {verb} outside {self.name}")
            where = listed(where) % self._size
        own = self._users[verb]
        if own and not event.follows(own[-1]):
            name = self._engines[own[-1].engine]
            raise WrongProgram(f"it may need the {verb} port of {self.name} while {name} has it")
        if latest := self._marks[other][where].max(initial=0):
            rival = self._users[other][latest - 1]
            if rival is event or not event.follows(rival):
                late = f"{self._engines[rival.engine]} has yet to {other}"
                raise WrongProgram(f"it may {verb} bytes of {self.name} that {late}")
        if not own or own[-1] is not event:
            own.append(event)
        self._marks[verb][where] = len(own)
        return where


class Memories:
    """The image, all that is on chip, and the homes of a graph's tensors."""

    def __init__(
        self,
        mapping: Workload,
        hardware: Hardware | None,
        image: bytes | bytearray,
        places: Mapping[str, int],
        views: Collection[str] = (),
    ) -> None:
        self.mapping, self._image = mapping, np.frombuffer(image, np.uint8)
        engines = ["the loader", "the storer", *(hardware.units if hardware else ())]
        self.banks = {
            name: [
                Bank(
                    f"bank {bank} of the {name}" if own.banks > 1 else name,
                    own.bank_bytes,
                    engines,
                    wraps=own.banks == 1,
                )
                for bank in range(own.banks)
            ]
            for name, own in (hardware.memories if hardware else {}).items()
        }
        self._state, self._stores = np.zeros(len(image), np.int32), list[Event]()
        self._owners: dict[str, str] = {}
        self._homes, self._end = dict(places), len(image)
        self.work: dict[str, Call] = {}  # the operations that must be done, by id
        self._views: dict[str, Call] = {}  # by their results, which have no bytes of their own
        self._labels = lru_cache(maxsize=_MOST_LABELLED)(self._labelled)
        for call in (call for call in mapping.calls if not mapping.is_fixed(call)):
            if call.kernel.is_view(*call.specs):
                self._owners[call.results[0].tensor] = self.owner(call.operands[0].tensor)
            elif call.operation.id in views:
                need(call.results[0].tensor not in places, f"{call.operation.name} is no view")
                self._views[call.results[0].tensor] = call
            elif call.results[0].tensor not in mapping.laid_out:
                self.work[call.operation.id] = call
        self._lay_out(places)

    def _lay_out(self, places: Mapping[str, int]) -> None:
        made = [write.tensor for call in self.work.values() for write in call.results]
        for tensor in (*self.mapping.input_ids.values(), *made):
            if tensor not in places:
                self._homes[tensor] = self._end
                self._end = self._end + self.mapping.spec(tensor).bytes
            elif not self.is_known(tensor):
                for span in self._spans(tensor):
                    inside = span.start >= 0 and span.stop <= len(self._state)
                    is_free = inside and not self._state[span].any()
                    need(is_free, f"{self.name(tensor)} has no room of its own")
                    self._state[span] = _UNWRITTEN if tensor in made else _GIVEN

    def _spans(self, tensor: str) -> list[slice]:
        parts, home = parts_of(self.mapping.spec(tensor)).values(), self.home(tensor)
        return [slice(home + p.offset, home + p.offset + p.length * p.item) for p in parts]

    def name(self, tensor: str) -> str:
        return repr(self.mapping.graph.tensors[tensor].name)

    def owner(self, tensor: str) -> str:
        """Return the tensor whose bytes it has: itself, unless it is another's reshaped."""
        return self._owners.get(tensor, tensor)

    def home(self, tensor: str) -> int:
        return self._homes.get(self.owner(tensor), self._end)

    def is_known(self, tensor: str) -> bool:
        return tensor in self.mapping.fixed or tensor in self.mapping.laid_out

    def value(self, tensor: str) -> Any:
        """Return the value of a tensor that is known before any run."""
        mapping, tensor = self.mapping, self.owner(tensor)
        return mapping.folded[tensor] if tensor in mapping.fixed else mapping.laid_out_value(tensor)

    def _labelled(self, tensor: str) -> Array:
        """Return the label of each of a tensor's elements, as `views.py` has them."""
        spec = self.mapping.spec(tensor := self.owner(tensor))
        if tensor in self._views:
            return labels_of(self._views[tensor], self._labels, self._indices)
        if self.is_known(tensor):
            return np.asarray(self.value(tensor).ravel().astype(np.int64) + VALUES)
        return self.home(tensor) + np.arange(spec.size) * np.dtype(spec.dtype).itemsize

    def _indices(self, tensor: str) -> Any:
        need(self.is_known(self.owner(tensor)), "a view has indices that are no constants")
        return self.value(tensor)

    def load(self, where: Where, event: Event) -> Array:
        """Return the tags of some bytes of the image, which must have their values by now."""
        first, end = _span(where)
        need(first >= 0 and end <= len(self._state), "it reads outside the image")
        latest = int(self._state[where].max())
        need(latest != _UNWRITTEN, "it reads bytes of the image that nothing has written")
        in_order = latest < _STORED or event.follows(self._stores[latest - _STORED])
        need(in_order, "it may load bytes before they are stored")
        return listed(where)

    def store(self, where: Where, tags: Array, event: Event) -> None:
        """Require the tags to go to their own homes, for the first time."""
        first, end = _span(where)
        need(first >= 0 and end <= len(self._state), "it writes outside the image")
        at_home = np.array_equal(tags.ravel(), listed(where).ravel())
        need(at_home, "it stores bytes that do not belong there")
        if not self._state[where].any():  # a constant, put back as it was
            return
        need(self._state[where].min() == _UNWRITTEN, "it stores over bytes that have their values")
        self._state[where] = _STORED + len(self._stores)
        self._stores.append(event)

    def need_whole(self, tensor: str) -> None:
        """Require the whole tensor to be in the image, for the host to read."""
        tensor = self.owner(tensor)
        spans = self._spans(tensor)
        need(spans[-1].stop <= len(self._state), f"{self.name(tensor)} is not in the image")
        if self.is_known(tensor):
            content = np.frombuffer(self.value(tensor).tobytes(), np.uint8)
            self.expect_bytes(
                np.arange(len(content)) + self.home(tensor), content, self.name(tensor)
            )
        for span in spans:
            written = self._state[span].max(initial=0) != _UNWRITTEN
            need(written, f"part of {self.name(tensor)} is never stored")

    def write_on_host(self, tensor: str) -> None:
        for span in self._spans(tensor):
            fresh = span.stop <= len(self._state) and np.all(self._state[span] == _UNWRITTEN)
            need(fresh, f"{self.name(tensor)} is not in the image, or is written twice")
            self._state[span] = _GIVEN

    def constants(self, tags: Array, what: str) -> Array:
        """Return the bytes that those tags stand for, which must be constants of the image."""
        first, end = _span(tags)
        fixed = first >= 0 and end <= len(self._state) and not self._state[tags].any()
        need(fixed, f"in place of {what} it reads bytes that are no constants")
        return self._image[tags]

    def expect_bytes(self, tags: Array, wanted: Array, what: str) -> None:
        content = np.ascontiguousarray(wanted).view(np.uint8).ravel()
        found = self.constants(tags, what).ravel()
        need(np.array_equal(found, content), f"it reads other values than {what}")

    def expect(self, tags: Array, tensor: str, elements: Array) -> None:
        """Require the tags to be those elements of a dense tensor. A constant may be any copy."""
        tensor = self.owner(tensor)
        if self.is_known(tensor):
            self.expect_bytes(tags, self.value(tensor).reshape(-1)[elements], self.name(tensor))
            return
        dtype = np.dtype(self.mapping.spec(tensor).dtype)
        if tensor in self._views:
            homes, tags = self._labels(tensor)[elements.ravel()], tags.reshape(-1, dtype.itemsize)
            values = (homes[homes < 0] - VALUES).astype(dtype)
            self.expect_bytes(tags[homes < 0], values, self.name(tensor))
            homes, tags = homes[homes >= 0], tags[homes >= 0]
        else:
            homes = self.home(tensor) + elements * dtype.itemsize
        wanted = bytes_at(homes, dtype.itemsize)
        if not np.array_equal(tags.ravel(), wanted.ravel()):
            found = "bytes that nothing has written" if np.any(tags == NOTHING) else "other bytes"
            raise WrongProgram(f"in place of {self.name(tensor)} it reads {found}")
