"""Timing calls side by side."""

import statistics
import time
from pathlib import Path


def side_by_side(calls, rounds=15, rest=0.0):
    """The median seconds of each. They take turns, so that a change in load falls on all alike.

    `rest` lets a peer's idle threads stop spinning before the next one's turn.
    """
    times = {name: [] for name in calls}
    for _ in range(rounds):
        for name, call in calls.items():
            time.sleep(rest)
            call()
            for _ in range(3):
                began = time.perf_counter()
                call()
                times[name].append(time.perf_counter() - began)
    return {name: statistics.median(each) for name, each in times.items()}


def publish(name, rows):
    import pandas as pd  # late, or a child's peak memory would count it

    table = pd.DataFrame(rows)
    table.to_csv(Path(__file__).with_name(f"{name}.csv"), index=False)
    print(table.to_string(index=False), end="\n\n")
