"""A program that is fit to leave: compiled, and then followed by the checker."""

from codesign.base.progress import progress
from codesign.schedule.checker.claims import Hosted, Started, Witness
from codesign.schedule.checker.program import check_program
from codesign.schedule.plan import Plan
from codesign.schedule.program import HostCall, Program, compile_program
from codesign.schedule.scheduler import Launch


def witness_of(program: Program) -> Witness:
    """Return all that the checker is told of a program, beside its image."""

    def started(launch: Launch) -> Started:
        return Started(launch.entry, launch.entry_bytes, launch.claims)

    def hosted(call: HostCall) -> Hosted:
        return Hosted(call.operation, [each.offset for each in (*call.operands, *call.results)])

    image = program.image
    places = {key: image.tensor(key) for key in image.mapping.graph.tensors if image.has(key)}
    phases = [
        started(each) if isinstance(each, Launch) else hosted(each) for each in program.phases
    ]
    preload = started(program.preload) if program.preload else None
    return Witness(places, phases, preload, program.views)


def checked_program(plan: Plan) -> Program:
    """Return the plan's program, or raise `WrongProgram` if the checker finds fault with it."""
    program = compile_program(plan)
    with progress("checking the program"):
        check_program(plan.untagged, plan.hardware, program.image.contents, witness_of(program))
    return program
