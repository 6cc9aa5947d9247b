"""A multiplying atom of your own, in Amaranth: an array that takes its activations bit by bit.

    codesigner explore example:convnet --plugin examples/bit_serial.py --all -o dse
    codesigner verify dse/designs/ID.json --plugin examples/bit_serial.py

A product by one bit is an AND gate, so the array needs no DSP block. In return a vector takes nine
cycles, one for each bit of an int8 less its zero point. The search weighs that against the other
atoms, layer by layer.

The class says only what the array does: the tile that it multiplies by, the order in which it wants
its weights, its latency and interval, its area, and its gateware. The loops over a convolution, the
accumulators, the requantiser, the instruction and the exact timing are generated around it.

Run this file to test the array against NumPy, and its declared latency against its real one.
"""

from amaranth.hdl import Module, Mux, Signal, Value, signed

from codesign import plugin

BITS = 9  # of an activation or a weight, less its zero point


@plugin.atom
class BitSerial(plugin.ProductAtom):
    """`rows` by `cols` weights, each of which meets its activation one bit at a time.

    The bits go from the most significant down, so each column doubles its sum and adds the weights
    whose bit is set. The first bit is the sign, and counts negative.
    """

    KIND = "bit_serial"

    # A tile's weights arrive a row a cycle, just before its first vector.
    WEIGHTS = "preloaded"

    # Annotated numbers are its parameters, which a library file can set or sweep.
    rows: int = 16
    cols: int = 8

    # The forms that join the default library.
    SWEEP = {"rows": (8, 16, 32), "cols": (4, 8, 16)}

    @property
    def tile(self) -> tuple[int, int]:
        return self.rows, self.cols

    @property
    def interval(self) -> int:
        """The cycles from one vector to the next."""
        return BITS

    @property
    def latency(self) -> int:
        """The cycles to take a vector, to pass the adder tree, and to add up every bit."""
        return 1 + self.tree_levels + BITS

    @property
    def tree_levels(self) -> int:
        return (self.rows - 1).bit_length()

    def resources(self) -> dict[str, float]:
        """Estimate the array alone. `codesigner calibrate --atoms` measures it with Yosys."""
        cells, sum_bits = self.rows * self.cols, 2 * BITS + self.tree_levels
        return {
            "luts": cells * 1.7 * BITS + self.cols * 2 * sum_bits + self.rows * BITS,
            "ffs": cells * (3 * BITS + 2) + self.cols * sum_bits + self.rows * BITS,
            "dsps": 0,
        }

    def multiply(self, m: Module, inputs: plugin.TileInputs) -> list[Value]:
        """Add the array to `m`, and return the sum of each column."""
        weights = self.hold_weights(m, inputs)
        bits = self.serialise(m, inputs)

        # The sign bits reach the adders a cycle after the vector, and then pass the tree.
        is_sign = inputs.valid
        for _ in range(1 + self.tree_levels):
            is_sign = registered(m, is_sign)

        sums = []
        for col in range(self.cols):
            terms = [Mux(bit, row[col], 0) for bit, row in zip(bits, weights, strict=True)]
            partial = tree_sum(m, terms)
            total = Signal(signed(2 * BITS + self.tree_levels))
            m.d.sync += total.eq(Mux(is_sign, -partial, (total << 1) + partial))
            sums.append(total)
        return sums

    def hold_weights(self, m: Module, inputs: plugin.TileInputs) -> list[list[Signal]]:
        """Return the weights of the current tile, by row and column.

        The next tile loads while this one is in use, so each weight has a spare register.
        """
        tile = []
        for row in range(self.rows):
            spare = [Signal(signed(BITS)) for _ in range(self.cols)]
            active = [Signal(signed(BITS)) for _ in range(self.cols)]
            with m.If(inputs.load & (inputs.row == row)):
                m.d.sync += [own.eq(given) for own, given in zip(spare, inputs.w, strict=True)]
            with m.If(inputs.first):
                m.d.sync += [own.eq(loaded) for own, loaded in zip(active, spare, strict=True)]
            tile.append(active)
        return tile

    def serialise(self, m: Module, inputs: plugin.TileInputs) -> list[Value]:
        """Return one bit of each activation a cycle, from the cycle after the vector came."""
        bits = []
        for activation in inputs.x:
            shifter = Signal(BITS)
            m.d.sync += shifter.eq(Mux(inputs.valid, activation, shifter << 1))
            bits.append(shifter[-1])
        return bits


def registered(m: Module, value: Value) -> Signal:
    """Return the value a cycle later."""
    later = Signal(value.shape())
    m.d.sync += later.eq(value)
    return later


def tree_sum(m: Module, terms: list[Value]) -> Value:
    """Return the sum of the terms, with a register after each level of adders."""
    while len(terms) > 1:
        pairs = (terms[first : first + 2] for first in range(0, len(terms), 2))
        terms = [registered(m, sum(pair[1:], pair[0])) for pair in pairs]
    return terms[0]


if __name__ == "__main__":
    print(plugin.check_atom(BitSerial, samples=100))
