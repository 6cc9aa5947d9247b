"""A program that is fit to leave: compiled, and then followed by the checker."""

from codesign.base.progress import progress
from codesign.schedule.checker.claims import Hosted, Started, Witness
from codesign.schedule.checker.program import check_program
from codesign.schedule.loops import blocks
from codesign.schedule.plan import Plan
from codesign.schedule.program import HostCall, Program, compile_program
from codesign.schedule.starts import Start


def witness_of(program: Program) -> Witness:
    def started(start: Start) -> Started:
        return Started(start.entry, start.entry_bytes, start.claims)

    def hosted(call: HostCall) -> Hosted:
        return Hosted(call.operation, [each.offset for each in (*call.operands, *call.results)])

    image = program.image
    places = {key: image.tensor(key) for key in image.mapping.graph.tensors if image.has(key)}
    phases = [started(each) if isinstance(each, Start) else hosted(each) for each in program.phases]
    return Witness(places, phases, started(program.preload) if program.preload else None)


def checked_program(plan: Plan) -> Program:
    program = compile_program(plan, blocks)
    with progress("checking the program"):
        check_program(plan.untagged, plan.hardware, program.image.contents, witness_of(program))
    return program
