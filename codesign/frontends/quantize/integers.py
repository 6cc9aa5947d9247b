"""The pass that gives each float operation its integer form, where it has one."""

from dataclasses import replace

from codesign.frontends.quantize import layers
from codesign.frontends.quantize.floats import ROUND_FLOAT16, Floats, Op, only_moves
from codesign.frontends.quantize.forms import Forms, Table
from codesign.frontends.quantize.grids import Coded, Grid, Grids
from codesign.frontends.quantize.interpolation import interpolated
from codesign.frontends.quantize.outputs import joined_parts, moved_parts
from codesign.frontends.quantize.precision import Precision
from codesign.frontends.quantize.staircases import staircase_of
from codesign.ir.dtypes import BYTES, PORT_DTYPES
from codesign.ir.kernels.arithmetic import Add, Bias, Clamp, Matmul, Relu
from codesign.ir.kernels.coding import Decode, Encode
from codesign.ir.kernels.functions import Binary, Cast, Select, Unary
from codesign.ir.kernels.layout import Concat, Gather, Pad
from codesign.ir.kernels.quantized import Multiply
from codesign.ir.kernels.rows import Normalize, Softmax
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.workload import Workload

_FEW_CLASSES = 32
# These have no jump and no pole. Where one has a corner, that lies on a knot.
_SMOOTH = (
    "abs",
    "negate",
    "erf",
    "tanh",
    "sigmoid",
    "softplus",
    "gelu",
    "gelu_tanh",
    "elu",
    "leaky_relu",
)


def with_own_scales(workload: Workload) -> Workload:
    """What a simplified graph does between decoding and encoding, done on the integers."""
    if not any(isinstance(call.kernel, Decode) for call in workload.calls):
        return workload
    return in_integers(Floats(workload), None).draft.finish_pruned(workload.name)


def in_integers(floats: Floats, precision: Precision | None) -> Forms:
    """Return the forms of a graph's tensors, whose draft is that graph on integers.

    With a `precision` its other tensors are calibrated, and the graph becomes the parent.
    """
    workload, forms = floats.workload, Forms(Grids(floats, precision))
    for op in floats.ops:
        forms.draft.label = op.label
        if op.result in floats.fixed or _is_absorbed(forms, op) or _converted(forms, op):
            continue
        leaves = floats.spec(op.result).dtype in PORT_DTYPES
        operands = (forms.real(operand, leaves=leaves) for operand in op.operands)
        forms.plain[op.result] = forms.draft.op(op.kernel, *operands)
    for name, tensor in workload.output_ids.items():
        forms.draft.label = name
        forms.draft.output(name, forms.real(tensor, leaves=True))
    return forms


def _is_absorbed(forms: Forms, op: Op) -> bool:
    """A layer has done its bias and its clamp, and so never made what those read."""
    first = op.operands[0]
    kinds = forms.plain, forms.coded, forms.tables, forms.floats.fixed
    return not any(first in kind for kind in kinds)


def _converted(forms: Forms, op: Op) -> bool:
    floats, kernel, first = forms.floats, op.kernel, op.operands[0]
    if (stairs := staircase_of(forms, first, op)) and stairs.of_elements(first):
        return True
    if isinstance(kernel, Encode | Decode):
        return _conversion(forms, op)
    if forms.grids.precision and _takes_input(forms, op):
        return True
    if (factor := floats.factor(op)) and first in forms.coded:
        integers, grid = forms.coded[first]
        step = forms.grids.times(grid.step, forms.grids.constant(factor))
        forms.coded[op.result] = Coded(integers, grid._replace(step=step))
        return True
    if kernel == ROUND_FLOAT16 and forms.grids.precision and first in forms.coded:
        forms.coded[op.result] = forms.coded[first]  # its grid has rounded it already
        return True
    if _tabulated(forms, op):
        return True
    if isinstance(kernel, Select):
        return layers.parametric_relu(forms, op)
    if floats.spec(first).dtype != "float32":
        return False
    if isinstance(kernel, Matmul | Conv):
        return layers.product(forms, op)
    if isinstance(kernel, Softmax | Normalize):
        return pays_in_integers(floats, op, forms.grids) and layers.by_rows(forms, op)
    if isinstance(kernel, Pool) and kernel.mode != "max":
        return pays_in_integers(floats, op, forms.grids) and layers.pool(forms, op)
    if interpolated(forms, op) or _embedded(forms, op):
        return True
    # The rest stay floats unless they are handed integers.
    if not any(forms.is_coded(each) for each in op.operands if each not in floats.fixed):
        return False
    if isinstance(kernel, Multiply):
        return layers.product(forms, op)
    if isinstance(kernel, Add | Bias) or kernel == Binary("subtract"):
        return layers.add(forms, op)
    return _moved(forms, op)


def _takes_input(forms: Forms, op: Op) -> bool:
    """Give an input its integers before it is normalised, so that the host need not do that.

    Return whether that was all of the operation, as it is where an input of bytes becomes floats.
    """
    floats, first = forms.floats, op.operands[0]
    dtype = floats.spec(first).dtype
    if dtype == "float32" and floats.prepares_input(op):
        forms.coded[first] = forms.integers(first)
    elif op.kernel == Cast("float32") and dtype in BYTES and first not in floats.makers:
        forms.coded[op.result] = Coded(forms.real(first), Grid(forms.grids.number(1), 0, dtype))
    return op.result in forms.coded


def pays_in_integers(floats: Floats, op: Op, grids: Grids | None = None) -> bool:
    """Return whether a float operation should become an integer one even if it is handed floats.

    A softmax of a few classes and the statistics of rows gain little, and lose precision. They stay
    floats unless the model says otherwise.
    """
    spec = floats.spec(op.operands[0])
    if isinstance(op.kernel, Softmax) and op.kernel.beta <= 0:
        return False
    if grids and not grids.precision:
        return True
    if isinstance(op.kernel, Softmax):
        return spec.rows > 1 or spec.cols > _FEW_CLASSES
    if isinstance(op.kernel, Pool):
        return spec.cols > 1
    return isinstance(op.kernel, Matmul | Conv | Normalize)


def _conversion(forms: Forms, op: Op) -> bool:
    grid, first = forms.grids.given_by(op), op.operands[0]
    if grid and isinstance(op.kernel, Decode):
        forms.coded[op.result] = Coded(forms.real(first), grid)
    elif grid:
        forms.plain[op.result] = forms.integers(first, grid).tensor
    return op.result in forms.coded or op.result in forms.plain


def _tabulated(forms: Forms, op: Op) -> bool:
    """Any chain of elementwise functions of one tensor of integers is one table: GELU, for
    example, however it is spelt."""
    floats = forms.floats
    if not isinstance(op.kernel, Unary | Binary | Select | Add | Multiply | Clamp | Relu):
        return False
    varying = [operand for operand in op.operands if operand not in floats.fixed]
    if any(floats.spec(operand).shape for operand in floats.fixed.intersection(op.operands)):
        return False
    sources = {
        forms.tables[t].source
        if t in forms.tables
        else forms.coded[t].tensor
        if t in forms.coded
        else t
        for t in varying
    }
    if len(sources) > 1:
        return False
    is_of_halves = any(
        t in forms.draft.specs and forms.draft.specs[t].dtype == "int16" for t in sources
    )
    if is_of_halves and not _suits_segments(forms, op):
        return False
    tables = {operand: table.values for operand in varying if (table := forms.table_of(operand))}
    if tables.keys() != set(varying):
        return False
    operands = (tables.get(operand) or forms.real(operand) for operand in op.operands)
    forms.tables[op.result] = Table(sources.pop(), forms.draft.op(op.kernel, *operands))
    return True


def _suits_segments(forms: Forms, op: Op) -> bool:
    """Return whether line segments follow an operation closely, and it has no exact form."""
    kernel, first = op.kernel, op.operands[0]
    if isinstance(kernel, Clamp | Relu):
        return first in forms.tables or not layers.clamp_on_grid(forms, op)
    if isinstance(kernel, Unary):
        return kernel.function in _SMOOTH
    if isinstance(kernel, Binary):
        by_constant = kernel.function == "divide" and op.operands[1] in forms.floats.fixed
        return by_constant or kernel.function in ("subtract", "maximum", "minimum")
    return not isinstance(kernel, Select)


def _embedded(forms: Forms, op: Op) -> bool:
    """Look up rows that are integers already, so that what adds them up can run on an atom.

    The step spans the whole table, since other samples will pick other rows.
    """
    floats, grids, table = forms.floats, forms.grids, op.operands[0]
    if not (isinstance(op.kernel, Gather) and grids.precision and table in floats.fixed):
        return False
    if op.result not in floats.before_products or floats.not_finite(table):
        return False
    rows, grid = forms.integers(table, grids.calibrated(table, grids.type_of(op.result)))
    forms.coded[op.result] = Coded(
        forms.draft.op(op.kernel, rows, forms.real(op.operands[1])), grid
    )
    return True


def _moved(forms: Forms, op: Op) -> bool:
    draft, kernel, (first, *others) = forms.draft, op.kernel, op.operands
    if isinstance(kernel, Concat):
        grid = forms.grids.of(op.result)
        if grid is None or not all(map(forms.can_code, op.operands)):
            return False
        if any(map(forms.floats.not_finite, op.operands)):
            return False
        if forms.grids.precision and forms.grids.sharing.keeps_steps(op):
            forms.coded[op.result] = joined_parts(forms, op, grid)
            return True
        pieces = (forms.integers(piece, grid).tensor for piece in op.operands)
        forms.coded[op.result] = Coded(draft.op(kernel, *pieces), grid)
    elif only_moves(kernel):
        integers, grid = forms.integers(first)
        kernel = replace(kernel, value=grid.zero_point) if isinstance(kernel, Pad) else kernel
        grid = moved_parts(forms, op, grid)
        forms.coded[op.result] = Coded(draft.op(kernel, integers, *map(forms.real, others)), grid)
    elif clamped := layers.clamp_on_grid(forms, op):
        forms.coded[op.result] = forms.regridded(forms.integers(first), *clamped)
    return op.result in forms.coded
