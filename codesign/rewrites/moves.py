"""Rules that move work across rearrangements. Each returns a new form, or None if there is none."""

from collections.abc import Sequence
from dataclasses import replace

import numpy as np

from codesign.ir.dtypes import limits
from codesign.ir.kernels.arithmetic import Add, Clamp, Matmul, Relu
from codesign.ir.kernels.base import Kernel
from codesign.ir.kernels.layout import Broadcast, Concat, Gather, Reshape, Slice, Transpose
from codesign.ir.kernels.quantized import Lookup, Multiply, ScaledSum
from codesign.ir.kernels.rows import IntegerRows
from codesign.ir.kernels.windows import Conv, Pool
from codesign.ir.runs import FILL, REARRANGING
from codesign.rewrites.origins import Term, Terms
from codesign.rewrites.statements import as_swap, is_pointwise, is_stage

_DEEPEST = 32  # operations that one rule looks back through
_SHORT_RUN = 4  # bytes; with less, loading the pieces wastes most of every bus word


def _product(terms: Terms, term: Term) -> tuple[Matmul, Term, Term] | None:
    """Return the kernel and the two matrices, if a tensor is their product in any spelling."""
    kernel = terms[term].kernel
    if isinstance(kernel, Conv) and is_pointwise(kernel, terms[term].specs[1]):
        kernel = kernel.product
    elif not isinstance(kernel, Matmul) or len(terms[term].specs[1].shape) > 2:
        return None
    x, w = (each.shaped(each.spec.rows, each.spec.cols) for each in terms.operands(term))
    return kernel, x, w


def _aligned(kernel: Kernel | None, count: int) -> int:
    """Return how many of a stage's operands line up with its result. A table, for one, does not."""
    return 1 if isinstance(kernel, Lookup) else 2 if isinstance(kernel, ScaledSum) else count


def slice_of_product(terms: Terms, root: Term) -> Term | None:
    """Some rows and columns of a product are the product of those rows and of those columns.

    The slice passes through any elementwise work on its way. The rule applies only where nothing
    wants the whole product, since that would then be worked out twice. Nor does it cut a product
    into bands of rows that are all wanted, such as the steps of a sequence: each band would load
    the weights again, and the choices would multiply.
    """
    runs = terms.runs(root) if isinstance(terms[root].kernel, Slice) else None
    if not runs or terms[root].rule:
        return None
    whole = terms.term(terms[root].operands[0])
    readers, width = terms.readers(whole), whole.spec.cols
    if whole.number in terms.outputs or any(
        not isinstance(terms[r].kernel, Slice) for r in readers
    ):
        return None
    (top, left), length = divmod(int(runs.first[0]), width), int(runs.length[0])
    if len(runs) == 1 and not left and not length % width:
        if sum(terms[r].spec.size for r in readers) >= whole.spec.size:
            return None
        rows, cols = range(top, top + length // width), range(width)
    elif (
        left + length <= width
        and set(runs.length) == {length}
        and {*np.diff(runs.first)} <= {width}
    ):
        rows, cols = range(top, top + len(runs)), range(left, left + length)
    else:
        return None
    if not _is_from_product(terms, whole):
        return None
    return _computed_part(terms, whole, rows, cols, _DEEPEST)


def _is_from_product(terms: Terms, term: Term) -> bool:
    """Return whether only elementwise work or a norm, for it alone, leads from a product to it."""
    for _ in range(_DEEPEST):
        if isinstance(kernel := terms[term].kernel, Matmul | Conv):
            return True
        if not (is_stage(kernel) or isinstance(kernel, IntegerRows)):
            return False
        own = [
            each for each in terms.operands(term) if terms.is_private(each) and terms[each].kernel
        ]
        if not own:
            return False
        term = own[-1] if not terms[own[-1]].fixed else own[0]
    return False


def _part(terms: Terms, matrix: Term, rows: range, cols: range, depth: int = 0) -> Term:
    """Return some rows and columns of a tensor, by computing only those if `depth` allows."""
    spec = matrix.spec
    if (len(rows), len(cols)) == (spec.rows, spec.cols):
        return matrix.shaped(spec.rows, spec.cols)
    may_look_back = depth and terms.is_private(matrix) and terms[matrix].spec.cols == spec.cols
    if may_look_back and (found := _computed_part(terms, matrix, rows, cols, depth - 1)):
        return found
    return terms.apply(Slice.taking([rows, cols]), matrix.shaped(spec.rows, spec.cols))


def _computed_part(terms: Terms, term: Term, rows: range, cols: range, depth: int) -> Term | None:
    """Return some rows and columns of a tensor from parts of its operands, or None."""
    kernel, spec, operands = terms[term].kernel, terms[term].spec, terms.operands(term)
    if product := _product(terms, term):
        kernel, x, w = product
        factors = (
            _part(terms, x, rows, range(w.spec.rows), depth),
            _part(terms, w, range(w.spec.rows), cols),
        )
        return terms.apply(kernel, *factors, like=term)
    if isinstance(kernel, Conv) and kernel.groups == 1 and len(rows) == spec.rows:
        x, w = operands
        filters = _part(terms, w, range(w.spec.rows), cols).shaped(*w.spec.shape[:3], len(cols))
        return terms.apply(kernel, x, filters, like=term).shaped(len(rows), len(cols))
    if isinstance(kernel, IntegerRows) and len(cols) == spec.cols:
        return terms.apply(
            kernel, _part(terms, operands[0], rows, cols, depth), operands[1], like=term
        )
    count = _aligned(kernel, len(operands))
    sizes = [(each.spec.size, each.spec.cols) for each in operands[:count]]
    plain = {(spec.size, spec.cols), (spec.cols, spec.cols), (1, 1)}
    if kernel is None or not is_stage(kernel) or sizes[0][0] != spec.size or not plain >= {*sizes}:
        return None
    for position, operand in enumerate(operands[:count]):
        if position == 0 or (len(operand.spec.shape) > 1 and operand.spec.size == spec.size):
            operands[position] = _part(terms, operand, rows, cols, depth)
        elif operand.spec.shape:
            own = cols if operand.spec.size > 1 else range(1)
            operands[position] = _part(terms, operand, range(1), own).shaped(len(own))
    return terms.apply(kernel, *operands, like=term)


def pointwise_before_upsample(terms: Terms, root: Term) -> Term | None:
    """Work on single pixels gives the same before they are repeated as after, and is less."""
    return _moved_before(terms, root, (Gather, Broadcast))


def elementwise_before_layout(terms: Terms, root: Term) -> Term | None:
    """Elementwise work can come before a transposition or a concatenation, where an epilogue that
    makes its operand may take it."""
    return _moved_before(terms, root, (Transpose, Concat))


def _is_pointwise(terms: Terms, term: Term) -> bool:
    """Return whether all rows of a tensor follow in one way from those of its first operand."""
    kernel, [x, *others] = terms[term].kernel, terms.operands(term) or [term]
    if not all(terms[each].fixed for each in others):
        return False
    aligned = others[: _aligned(kernel, len(others) + 1) - 1]
    by_rows = all(each.spec.size == each.spec.cols for each in aligned)
    is_row_stage = is_stage(kernel) and by_rows and x.spec.size == terms[term].spec.size
    return is_row_stage or bool(_product(terms, term))


def _moved_before(terms: Terms, root: Term, kinds: tuple[type, ...]) -> Term | None:
    """Return the root, with the pointwise chain that ends in it done before a rearrangement."""

    def can_move(term: Term) -> bool:
        return _is_pointwise(terms, term) and (Concat not in kinds or is_stage(terms[term].kernel))

    if not can_move(root):
        return None
    if terms.is_private(root) and can_move(terms.readers(root)[0]):
        return None  # the chain goes on, and moves as a whole
    chain, x = [root], terms.operands(root)[0]
    while len(chain) < _DEEPEST and terms.is_private(x) and can_move(x):
        if terms[x].spec.cols != x.spec.cols:
            return None
        chain, x = [x, *chain], terms.operands(x)[0]
    if Concat in kinds:
        # It gains only if the operand's own epilogue can take it.
        fuses = isinstance(terms[chain[0]].kernel, Lookup | Clamp | Relu) or x.spec.dtype == "int32"
        if not (fuses and terms.is_private(x)):
            return None
    return _rearranged_after(terms, chain, x, kinds, _DEEPEST)


def _rearranged_after(
    terms: Terms, chain: Sequence[Term], x: Term, kinds: tuple[type, ...], depth: int
) -> Term | None:
    """Return the chain's result on `x` as a rearrangement, if `x` is one that it commutes with."""
    kernel, operands, spec = terms[x].kernel, terms.operands(x), terms[x].spec
    if kernel is None or not isinstance(kernel, kinds) or not depth or not terms.runs(x):
        return None
    parts = operands if isinstance(kernel, Concat) else operands[:1]
    last = len(parts[0].spec.shape) - 1
    moves_columns = (
        kernel.axes[-1] != last
        if isinstance(kernel, Transpose)
        else getattr(kernel, "axis", None) == last
    )
    keeps_rows = not moves_columns and parts[0].spec.cols == spec.cols == x.spec.cols
    is_uniform = all(_is_uniform(terms, each) for each in chain)
    shrinks = Concat in kinds or parts[0].spec.size < spec.size
    if last < 0 or not (shrinks and (keeps_rows or is_uniform)):
        return None
    done = []
    for part in parts:
        # What is the same for all columns is done in its maker's shape, so that it can be fused.
        given = terms.term(part.number) if is_uniform else part
        result = _rearranged_after(terms, chain, given, kinds, depth - 1) or _applied(
            terms, chain, given
        )
        done.append(result.shaped(*part.spec.shape[:-1], result.spec.size // part.spec.rows))
    if isinstance(kernel, Broadcast) and keeps_rows:
        kernel = replace(kernel, shape=(*kernel.shape[:-1], done[0].spec.cols))
    return terms.apply(kernel, *done, *operands[len(parts) :], like=x)


def _is_uniform(terms: Terms, term: Term) -> bool:
    kernel, operands = terms[term].kernel, terms.operands(term)
    aligned = operands[1 : _aligned(kernel, len(operands))]
    return is_stage(kernel) and not any(each.spec.shape for each in aligned)


def _applied(terms: Terms, chain: Sequence[Term], x: Term) -> Term:
    for each in chain:
        kernel, (_, *others) = terms[each].kernel, terms.operands(each)
        if product := _product(terms, each):
            kernel, _, *others = product
        assert kernel is not None
        x = terms.apply(kernel, x.shaped(x.spec.rows, x.spec.cols), *others, like=each)
    return x


def layouts_cancel(terms: Terms, root: Term) -> Term | None:
    """A chain of rearrangements that leaves all of some tensor in place is that tensor."""
    whole = terms.arrangement(root)
    if not whole or len(whole.runs) > 1 or whole.runs.source[0] == FILL:
        return None
    source = terms.term(int(whole.sources[0]))
    if source.spec.size != root.spec.size:
        return None
    # The two stay apart, or each could be computed from the other.
    return terms.add(Reshape(root.spec.shape), source)


def broadcast_as_view(terms: Terms, root: Term) -> Term | None:
    """An atom repeats only one row of a second operand. Any other broadcast is made explicit."""
    kernel, spec, operands = terms[root].kernel, root.spec, terms.operands(root)
    if not isinstance(kernel, Add | Multiply | ScaledSum) or not spec.shape:
        return None
    x, y = operands[:2]
    if x.spec.size < y.spec.size:
        kernel, x, y = kernel if isinstance(kernel, Add) else kernel.commuted(), y, x
    if x.spec.size < spec.size:
        x = terms.apply(Broadcast(spec.shape), x)
    if y.spec.size == 1 < spec.cols:
        y = terms.apply(Broadcast(spec.shape[-1:]), y.shaped(1))
    elif y.spec.size < spec.size and not y.spec.size == y.spec.cols == spec.cols:
        y = terms.apply(Broadcast(spec.shape), y)
    # The e-graph commutes the others itself.
    if {x, y} == {*operands[:2]} and (x == operands[0] or not isinstance(kernel, Add)):
        return None
    return terms.apply(kernel, x.shaped(*spec.shape), y, *operands[2:])


def copy_on_atom(terms: Terms, root: Term) -> Term | None:
    """A rearrangement is a copy of a view, and a clamp that changes nothing is a copy.

    This is for a tensor that must exist, or whose short runs should be put together only once.
    """
    kernel, spec, runs = terms[root].kernel, root.spec, terms.runs(root)
    if kernel is None or not runs:
        return None
    if isinstance(kernel, Transpose) and as_swap(kernel, terms[root].specs[0]):
        return None  # the vector unit does that one as it stands
    readers = [terms[each].kernel for each in terms.readers(root)]
    others = [each for each in readers if not is_stage(each) and not isinstance(each, REARRANGING)]
    on_atoms = all(isinstance(each, Matmul | Conv | Pool | IntegerRows) for each in others)
    is_short = spec.bytes < _SHORT_RUN * len(runs)
    if root.number not in terms.outputs and on_atoms and not (others and is_short):
        return None
    view = terms.add(kernel, *terms.operands(root))
    return terms.apply(Clamp(low=limits(spec.dtype)[0]), view.shaped(spec.rows, spec.cols))
