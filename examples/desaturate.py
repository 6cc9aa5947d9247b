"""A kernel of your own: `desaturate`, from colour images to grey ones.

    codesigner run graph.json --plugin examples/desaturate.py
    codesigner explore graph.json --plugin examples/desaturate.py -o dse

The template checks the operands, infers the result and attaches the signature, so the operation
can be sharded. The function says what the kernel means. The body says the same in built-in kernels,
which lets it run on an array; loading this file tests that the two agree.
"""

import numpy as np

from codesign import plugin

TEMPLATE = """
desaturate:
  index: "[$pixels...]"
  inputs:
    image:
      shape: "[$pixels..., 3]"
      dtype: uint8
      ipf: "[..., 0] :> [..., 3]"     # a pixel of the result reads all three of its colours
  outputs:
    grey:
      dtype: uint8
      body: >
        cd:reshape(
          cd:requantize(
            cd:matmul($image, cd:literal(values=[77, 150, 29], shape=[3, 1], dtype=uint8)),
            cd:literal(values=1, dtype=int32),
            cd:literal(values=8, dtype=int32),
            dtype=uint8, rounding=away),
          shape=$index)
"""


@plugin.kernel(TEMPLATE)
def desaturate(image):
    """The luma of ITU-R BT.601, with its weights in 256ths."""
    weighted = image @ np.array([77, 150, 29], np.uint16)
    return ((weighted + 128) >> 8).astype(np.uint8)
