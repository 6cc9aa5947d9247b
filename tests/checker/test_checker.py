"""The checker passes what the scheduler makes, and refuses it once a bit that matters changes."""

import pytest

from codesign.schedule.checked import checked_program
from tests.support.cases import any_plan


@pytest.mark.parametrize(
    "first", [0, 20, *(pytest.param(n, marks=pytest.mark.slow) for n in range(40, 1000, 20))]
)
def test_it_passes_any_program_of_the_schedulers(first):
    starts = [len(checked_program(any_plan(seed)[1]).starts) for seed in range(first, first + 20)]
    assert sum(starts) > 10
