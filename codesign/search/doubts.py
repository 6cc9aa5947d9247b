"""What a user must be told of a search: where it fell short, and why work stays on the host."""

from collections.abc import Sequence

from codesign.base.progress import notice
from codesign.hardware.library import Library
from codesign.rewrites.hardware import MAX_TAPS
from codesign.rewrites.saturate import EGraph
from codesign.schedule.fit import MAX_BLOCKS
from codesign.search.columns import USUAL_OBJECTIVES
from codesign.search.designs import Point
from codesign.search.pareto import MOST_DESIGNS
from codesign.search.pipelines import why_no_pipeline
from codesign.search.problem import Problem
from codesign.search.request import Request
from codesign.search.stand_ins import MOST_FORMS
from codesign.search.sweep import Swept
from codesign.search.trellis import MAX_STATES
from codesign.search.values import ValueGraph

SMALLER_SEARCH = "explore fewer layers at a time, or give --atoms a smaller library"
_WORTH_A_LAUNCH = 2000  # cycles; less work than this may be quicker on the host


def doubts_of(
    request: Request, egraphs: Sequence[EGraph], problem: Problem, swept: Swept
) -> list[str]:
    """Return each way in which the search fell short of trying everything, with a notice of it."""
    stops = dict.fromkeys(each.stop_reason for each in egraphs if each.stop_reason != "saturated")
    doubts = [f"the search stopped at its {stop.replace('_', ' ')}" for stop in stops]
    if swept.left_out:
        doubts.append(
            f"the search stopped at its set limit, with {swept.left_out:,} hardware sets "
            "uncosted (--max-sets raises it)"
        )
    if swept.sampled:
        doubts.append(
            f"the kernels have over {MOST_FORMS} forms, so hardware was compared on a sample"
        )
    doubts += (
        f"{subject.workload.name} has so many tensors in use at once "
        f"that the search kept only {MAX_STATES:,} partial mappings at a time"
        for subject, share in zip(request.subjects, problem.shares, strict=True)
        if not share.trellis.exact
    )
    if unsearched := " or ".join(problem.unsearched_columns):
        doubts.append(f"the search is exhaustive for latency, but not for {unsearched}")
    elif swept.priced:
        doubts.append(
            f"the limit on {' or '.join(request.budget.traded)} rules out the fastest mapping "
            "of some hardware, and only some of the slower ones were tried"
        )
    if (count := sum(not each["is_runner_up"] for each in swept.candidates)) > MOST_DESIGNS:
        doubts.append(f"the front may have {count:,} designs; {MOST_DESIGNS:,} are kept")
    for doubt in dict.fromkeys(doubts):
        notice(f"{doubt}; the front is not proved, and better designs may exist")
    return doubts


def notice_host_work(
    request: Request,
    egraphs: Sequence[EGraph],
    graphs: Sequence[ValueGraph],
    library: Library,
    swept: Swept,
    points: Sequence[Point],
) -> None:
    """Say so if hardware cannot take work that matters, unless what was asked may be why."""
    stopped = None
    if any(egraph.cut_short for egraph in egraphs):
        stopped = f"Rewriting met its limit before it had mapped them; {SMALLER_SEARCH}"
    elif swept.left_out:
        stopped = "Hardware that can take them may be among the uncosted sets"
    limited = bool(request.budget.limits) or request.objectives != USUAL_OBJECTIVES
    left = min(point.figures["host_macs"] for point in points)
    # Only a search that was not stopped shows that the library can take nothing.
    if not stopped and not swept.offloadable:
        finding = f"no atom of the library can take any operation of {request.names}"
    elif left * request.target.host.mac_cycles > _WORTH_A_LAUNCH and not limited:
        finding = f"every design leaves {left:,} multiply-accumulates to the host"
    else:
        return
    jobs = [job for graph in graphs for job in graph.pipeline_jobs]
    refusals = [cause for graph in graphs for cause in graph.pipelines.refusals]
    rule = (
        f"An atom multiplies integers of its `bits`, over at most {MAX_TAPS} taps an axis, in at "
        f"most {MAX_BLOCKS:,} blocks that fit its scratchpads. The host also keeps work that is "
        "too small to repay a launch"
    )
    cause = stopped or why_no_pipeline(jobs, refusals, library) or _short_sums(graphs, library)
    notice(f"{finding}. {cause or rule}")


def _short_sums(graphs: Sequence[ValueGraph], library: Library) -> str | None:
    """Return the cause, if the only atoms that could run some layer scale too few bits of a sum."""
    options = (option for graph in graphs for value in graph.order for option in value.options)
    for call in dict.fromkeys(option.call for option in options if option.call):
        atoms = (atom for atom in library.tiled_atoms if call.family == atom.FAMILY)
        bits = [atom.scaled_bits for atom in atoms if call.job and atom.accepts(call.job)]
        if bits and max(bits) < call.scaled_bits:
            return (
                f"A layer needs sum_bits = {call.scaled_bits}, and the atoms have {max(bits)}; "
                + ("explore the workloads together" if library.fixed else "raise it in the library")
            )
    return None
