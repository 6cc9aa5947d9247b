"""Run in tensora's own environment: `python tensora_kernel.py FILE.npz EXPRESSION FORMAT`.

It prints the median seconds, and the sum of the result's values. The file has each dense operand by
name, and the shape, coordinates and values of each compressed one.
"""

import sys

import numpy as np
from tensora import Tensor, tensor_method
from timing import side_by_side

file, expression, result_format = sys.argv[1:]
data, tensors, formats = np.load(file), {}, {expression.partition("(")[0]: result_format}
for name in data:
    if name.endswith(".values"):
        name = name.removesuffix(".values")
        where, values, shape = (
            data[f"{name}.{part}"].tolist() for part in ("where", "values", "shape")
        )
        formats[name] = "ds"
        tensors[name] = Tensor.from_soa(where, values, dimensions=tuple(shape), format="ds")
    elif "." not in name:
        formats[name] = "d" * data[name].ndim
        tensors[name] = Tensor.from_numpy(data[name].astype(float))
kernel = tensor_method(expression, formats)
print(side_by_side({"": lambda: kernel(**tensors)}, rounds=5)[""], sum(kernel(**tensors).taco_vals))
