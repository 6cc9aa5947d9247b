"""Rewrites from software to software. Each keeps every integer result exactly."""

from codesign.rewrites.rule import Rule
from codesign.rewrites.statements import RESIDUAL_RANK, TABLE_RANK

MOST_MERGED = 4
MOST_REASSOCIATIONS = 2


def _resized(constructor: str, axis: str, size: str) -> str:
    extents = " ".join(size if name == axis else name for name in "mkn")
    return f"({constructor} family {extents})"


def _split(name: str, axis: str) -> Rule:
    heads = f"(/ (- {axis} 1) size)"
    tail = _resized("Box", axis, f"(- {axis} (* {heads} size))")
    return Rule(
        name=name,
        pattern=f'(= it (Box family m k n)) (cut family "{axis}" size)',
        guard=f"(< size {axis})",
        result=f'(Split "{axis}" {heads} {_resized("Box", axis, "size")} {tail})',
    )


def _pad(name: str, axis: str) -> Rule:
    return Rule(
        name=name,
        pattern=f'(= it (Exact family m k n)) (pad-to family "{axis}" least most size)',
        guard=f"(>= {axis} least) (<= {axis} most)",
        result=f'(Pad "{axis}" {axis} {_resized("Exact", axis, "size")})',
    )


def _product(m: str, k: str, n: str, chain: str, x: str, w: str) -> str:
    return f'(Call (Compute (Box "product" {m} {k} {n}) {chain}) (Two {x} {w}))'


def _derived(name: str, m: str, k: str, n: str, _chain: str, x: str, w: str) -> str:
    return f'(derived (Box "product" {m} {k} {n}) (Two {x} {w}) "{name}")'


def window_rule(name: str, family: str, kind: str) -> Rule:
    """A window of that kind is a box whose rows are its output pixels. Nothing is copied: the
    address generators find each pixel's taps."""
    box = f'(Box "{family}" m k n)'
    return Rule(
        name=name,
        pattern=f"""(window-op "{kind}" id list window _type m k n)
            (listed list operands) (= it (Tensor id))""",
        result=f"(Call (Compute {box} (Window window)) operands)",
        records=f'(derived {box} operands "{name}")',
    )


def _fuse(name: str, guard: str) -> Rule:
    return Rule(
        name=name,
        pattern="""(applies before family m k n chain operands) (follows it m n stage before extra)
            (chain-rank chain rank) (stage-rank stage next-rank)""",
        guard=f"(< rank next-rank) {guard}",
        result="(Call (Compute (Box family m k n) (Then chain stage)) (Join operands extra))",
    )


def _transposed(rows: str, cols: str, dtype: str, value: str) -> str:
    return f"(Call (Transposed {rows} {cols} {dtype}) (One {value}))"


def _swap() -> Rule:
    operands = _transposed("k", "n", "wt", "w"), _transposed("m", "k", "xt", "x")
    swapped = "n", "k", "m", "(Multiply wt wz xt xz 0 0)", *operands
    return Rule(
        name="swap-operands",
        pattern="(original it m k n (Multiply xt xz wt wz _xb _wb) x w)",
        guard='(!= xt "float32")',
        result=_transposed("n", "m", '"int32"', _product(*swapped)),
        records=_derived("swap-operands", *swapped),
    )


def _reassociate(name: str, pattern: str, inner: tuple[str, ...], outer: tuple[str, ...]) -> Rule:
    """Sums of products wrap in int32, which is a ring: so this is exact, and for floats not."""
    depth = "(+ 1 (+ earlier later))"
    return Rule(
        name=name,
        pattern=pattern,
        guard=f'(!= bt "float32") (<= {depth} {MOST_REASSOCIATIONS})',
        result=_product(*outer).replace("inner", _product(*inner)),
        records=" ".join(
            f"(product {value} {' '.join(terms)} {depth}) {_derived(name, *terms)}"
            for value, terms in (("inner", inner), ("it", outer))
        ).replace("inner", _product(*inner)),
    )


def _merge(name: str, first: str, guard: str, members: str, records: str) -> Rule:
    operands = "(Beside left left-n right n)"
    call = f'(Call (Compute (Box "product" m k (+ left-n n)) chain) {operands})'
    return Rule(
        name=name,
        pattern=f"{first} (next-weight a b) (sibling second x m k chain n right (Tensor b))",
        guard=guard,
        records=f"""(let whole {call})
            (merged whole x m k chain (+ left-n n) {operands} (Tensor b) {members})
            (holds whole second left-n n) {records}""",
    )


RULES = (
    _split("split-rows", "m"),
    _split("split-reduction", "k"),
    _split("split-columns", "n"),
    Rule(
        name="keep-whole",
        pattern="(= it (Box family m k n)) (datapath _kind _site family most-m most-k most-n)",
        guard="(<= m most-m) (<= k most-k) (<= n most-n)",
        result="(Single (Exact family m k n))",
    ),
    _pad("pad-reduction", "k"),
    _pad("pad-columns", "n"),
    _swap(),
    window_rule("im2col", "product", "conv"),
    window_rule("batches-as-rows", "product", "batched"),
    window_rule("pool-as-elements", "elements", "pool"),
    Rule(
        name="pointwise-as-product",
        pattern="(pointwise-op id x w m k n xt xz wt wz xb wb)",
        records="(product-op id x w m k n xt xz wt wz xb wb) "
        + _derived("pointwise-as-product", "m", "k", "n", "", "(Tensor x)", "(Tensor w)"),
    ),
    Rule(
        name="pack-taps",
        pattern="(contiguous-taps window taps)",
        records="(run-taps (Window window) taps)",
    ),
    _fuse("fuse-epilogue", f"(< next-rank {TABLE_RANK})"),
    _fuse("fuse-table", f'(= next-rank {TABLE_RANK}) (!= family "elements")'),
    _fuse("fuse-residual", f'(= next-rank {RESIDUAL_RANK}) (= family "product")'),
    _merge(
        "merge-pair",
        "(sibling first x m k chain left-n left (Tensor a))",
        guard="",
        members="2",
        records="(holds whole first 0 left-n)",
    ),
    _merge(
        "merge-more",
        "(merged first x m k chain left-n left (Tensor a) count)",
        guard=f"(< count {MOST_MERGED})",
        members="(+ count 1)",
        records="(extends whole first)",
    ),
    Rule(
        name="take-merged-part",
        pattern="(holds whole it first width)",
        result="(Part first width whole)",
    ),
    _reassociate(
        "reassociate-right",
        """(product it m p n (Multiply "int32" 0 ct cz _abb _cb) ab c later)
           (product ab m k p (Multiply at az bt bz _ab _bb) a b earlier)""",
        inner=("k", "p", "n", "(Multiply bt bz ct cz 0 0)", "b", "c"),
        outer=("m", "k", "n", '(Multiply at az "int32" 0 0 0)', "a", "inner"),
    ),
    _reassociate(
        "reassociate-left",
        """(product it m k n (Multiply at az "int32" 0 _ab _bcb) a bc later)
           (product bc k p n (Multiply bt bz ct cz _bb _cb) b c earlier)""",
        inner=("m", "k", "p", "(Multiply at az bt bz 0 0)", "a", "b"),
        outer=("m", "p", "n", '(Multiply "int32" 0 ct cz 0 0)', "inner", "c"),
    ),
)
