"""A model quantised as an exploration would do it, but with no search."""

from codesign.api.datasets import Dataset
from codesign.api.quantization import Variants


def variant(workload, precision, calibrate=None, validate=None):
    data = Dataset.read(workload, calibrate, validate, None)
    [found] = Variants(workload, precision, data).found
    return found
