"""Which bands of one kernel's result a band of another's needs.

Later rows never read earlier elements than the rows before them do. So the bands that one needs are
a range, and so are those that it feeds, and no edge has to be listed.
"""

from bisect import bisect_left
from collections.abc import Sequence
from typing import NamedTuple


class Access(NamedTuple):
    """Each `rows` rows of a kernel read the next `size` elements, counting through all samples.

    Those are an image of so many `lines`. Each `width` rows read a window of `height` lines, which
    starts `step` lines below the last, and at first `padding` lines above the image.
    """

    rows: int
    size: int
    width: int = 1
    lines: int = 1
    height: int = 1
    step: int = 0
    padding: int = 0

    def span(self, rows: range) -> range:
        """Return the elements from the first that those rows read to the last."""
        return range(self._read(rows[0]).start, self._read(rows[-1]).stop)

    def _read(self, row: int) -> range:
        image, within = divmod(row, self.rows)
        top, line = within // self.width * self.step - self.padding, self.size // self.lines
        first, stop = max(top, 0), min(top + self.height, self.lines)
        return range(image * self.size + first * line, image * self.size + stop * line)


class Bands(NamedTuple):
    """`rows` rows of `cols` elements, cut every `height` rows, and anew every `period`."""

    rows: int
    cols: int
    period: int
    height: int

    @property
    def per_period(self) -> int:
        return -(-self.period // self.height)

    @property
    def total(self) -> int:
        return self.rows // self.period * self.per_period

    def rows_of(self, band: int) -> range:
        period, within = divmod(band, self.per_period)
        first = period * self.period + within * self.height
        return range(first, min(first + self.height, (period + 1) * self.period))

    def elements_of(self, band: int) -> range:
        rows = self.rows_of(band)
        return range(rows.start * self.cols, rows.stop * self.cols)

    def holding(self, element: int) -> int:
        """Return the band that has an element."""
        period, within = divmod(element // self.cols, self.period)
        return period * self.per_period + within // self.height


class Dependence(NamedTuple):
    """The bands of a `reader` take those of a `writer`, in each of the ways that it `reads`."""

    writer: Bands
    reader: Bands
    reads: Sequence[Access]

    def span(self, band: int) -> range:
        """Return the elements from the first that one of the reader's bands reads to the last."""
        spans = [access.span(self.reader.rows_of(band)) for access in self.reads]
        return range(min(each.start for each in spans), max(each.stop for each in spans))

    def needs(self, band: int) -> range:
        """Return the writer's bands that one of the reader's waits for."""
        span = self.span(band)
        return range(self.writer.holding(span[0]), self.writer.holding(span[-1]) + 1)

    def feeds(self, band: int) -> range:
        """Return the reader's bands that wait for one of the writer's."""
        own, readers = self.writer.elements_of(band), range(self.reader.total)
        first = bisect_left(readers, True, key=lambda each: self.span(each).stop > own.start)
        stop = bisect_left(readers, own.stop, first, key=lambda each: self.span(each).start)
        return range(first, stop)
