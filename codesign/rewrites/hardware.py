"""Building blocks for the rewrites from software to hardware that each atom brings."""

from codesign.rewrites.rule import Rule

MAX_TAPS = 255  # that an instruction can count along one axis of a window

# A layer pipeline is made for its workload, so a stage takes a kernel whole, whatever its size.
OWN_STAGE = Rule(
    name="dataflow-stage", pattern="(has-stage id) (= it (Tensor id))", result="(OwnStage id)"
)


def invoke_rule(kind: str) -> Rule:
    """A tile with exactly the shape of the atom's datapath is one call of it."""
    return Rule(
        name=f"{kind}-invoke",
        pattern=f'(= it (Exact family m k n)) (datapath "{kind}" site family most-m k n)',
        guard="(<= m most-m)",
        result="(Invoke site m)",
    )


def staging_rule(kind: str, *, family: str) -> Rule:
    """A kernel of the atom's family runs on it block by block, through the scratchpads."""
    return Rule(
        name=f"{kind}-stage",
        pattern=f'(stageable it core chain "{family}" type) (operand-type "{kind}" type)',
        result=f'(Staged "{kind}" core chain)',
    )
