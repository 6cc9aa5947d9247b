"""The options of `explore` and `sweep`."""

from argparse import ArgumentParser, ArgumentTypeError
from collections.abc import Callable
from typing import Any


def _limit(text: str) -> tuple[str, float]:
    column, _, value = text.partition("=")
    try:
        return column.strip(), float(value)
    except ValueError:
        raise ArgumentTypeError(f"expected COLUMN=NUMBER, as in macs=256, not {text!r}") from None


def _list_of(kind: Callable[[str], Any]) -> Callable[[str], list[Any]]:
    def read(text: str) -> list[Any]:
        try:
            return [kind(word.strip()) for word in text.split(",")]
        except ValueError:
            raise ArgumentTypeError(f"expected numbers, as in 4,8, not {text!r}") from None

    return read


def search_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--atoms", metavar="FILE", help="a TOML library of atoms to sweep")
    meaning = "a budget on a column of front.csv, such as macs=256; repeatable"
    add("--max", metavar="COLUMN=VALUE", type=_limit, action="append", default=[], help=meaning)
    meaning = "the columns of the front, such as dsps,brams,latency_cycles"
    add("--objectives", metavar="COLUMNS", help=meaning)
    add("--all", action="store_true", help="also list each atom alone, dominated or not")
    meaning = "for several workloads, how many samples of each count, such as 3,1"
    add("--weights", metavar="N,...", type=_list_of(float), help=meaning)
    meaning = "keep weights on chip between samples, and find the most samples a second"
    add("--resident", action="store_true", help=meaning)
    meaning = "what a float workload becomes: int8 (default), int16, or none"
    add("--quantize", metavar="TYPE", default="int8", help=meaning)
    meaning = "samples for that, as .npy or .npz, once for each workload (default: seeded ones)"
    add("--calibrate", metavar="F", action="append", help=meaning)
    meaning = "cost at most so many hardware sets (default 1000000)"
    add("--max-sets", metavar="N", type=int, default=1_000_000, help=meaning)
    add("--jobs", metavar="N", type=int, help="work on so many processes")
    add("--scheduler", metavar="ADDRESS", help="work on the Dask cluster there")


def explore_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--bus", metavar="BYTES", type=int, help="in place of the target's bus width")
    add("--batch", metavar="N", type=int, help="take so many samples at a time")
    meaning = "map the workload onto that design's accelerator, unchanged"
    add("--hardware", metavar="DESIGN", help=meaning)
    add("--verify", action="store_true", help="simulate every design, and add the results")
    add("--synth", action="store_true", help="synthesise every design, and add the results")


def sweep_options(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("--targets", metavar="NAME|FILE,...", type=_list_of(str), help="such as xc7z020,ecp5-85f")
    add("--buses", metavar="BYTES,...", type=_list_of(int), help="bus widths, such as 8,16,32")
    add("--batches", metavar="N,...", type=_list_of(int), help="batch sizes, such as 1,4,16")
