"""In a group's order of turns, every band finds the lines that it reads in their rolling buffer."""

from itertools import product

import numpy as np

from codesign.hardware.describe import describe
from codesign.hardware.job import Job
from codesign.ir.dtypes import Spec
from codesign.ir.kernels.windows import Pool
from codesign.schedule.groups import Member, bands_of
from codesign.toolflow.proofs.obligation import BOUNDED, Obligation, Refuted

_HEIGHT = 13
# The taps, the stride and the padding above of each window.
_WINDOWS = (1, 1, 0), (2, 2, 0), (3, 1, 1), (3, 2, 0), (4, 1, 2)


def band_obligation() -> Obligation:
    bound = f"three windows in a row on {_HEIGHT} lines, in bands of up to 3, on one atom or two"
    claim = f"each line is written before it is read, and lasts until then; for {bound}"
    return Obligation("rule/depth-first", claim, _lines_last, BOUNDED)


def _lines_last() -> None:
    for second, third in product(_WINDOWS, repeat=2):
        windows, jobs = (_WINDOWS[0], second, third), list[Job]()
        for taps, stride, above in windows:
            pool = Pool(
                mode="max", size=(taps, 1), strides=(stride, 1), padding=(above, taps // 2, 0, 0)
            )
            job = describe(pool, (Spec((1, jobs[-1].m if jobs else _HEIGHT, 1, 1), "int8"),))
            assert job is not None
            jobs.append(job)
        for *bands, apart, wraps in product(*[range(1, 4)] * 3, (0, 1), (False, True)):
            members = tuple(
                Member(
                    job.form,
                    min(band, job.m),
                    number * apart % 2,
                    (number - 1 if number else None,),
                )
                for number, (job, band) in enumerate(zip(jobs, bands, strict=True))
            )
            if not _runs(members, windows, wraps=bool(wraps)):
                raise Refuted(f"a line is lost with the windows {windows} in bands of {bands}")


def _runs(
    members: tuple[Member, ...], windows: tuple[tuple[int, int, int], ...], *, wraps: bool
) -> bool:
    """Take the turns on buffers of line numbers, and return whether every read was right."""
    turns, rings = bands_of(members, wraps=wraps)
    buffers = [np.full(size or 1, -1) for size in rings]
    order = sorted(
        (turn, number, band) for number, own in enumerate(turns) for band, turn in enumerate(own)
    )
    for _, number, band in order:
        (form, height, _, _), (taps, stride, above) = members[number], windows[number]
        lines = np.arange(form.job.m)[band * height :][:height]
        if number:
            read = np.unique(lines[:, None] * stride - above + np.arange(taps))
            read, ring = (
                read[(read >= 0) & (read < members[number - 1].form.job.m)],
                rings[number - 1],
            )
            is_unbroken = wraps or read[0] // ring == read[-1] // ring
            if not (is_unbroken and np.array_equal(buffers[number - 1][read % ring], read)):
                return False
        buffers[number][lines % len(buffers[number])] = lines
    return True
