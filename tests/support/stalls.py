"""Verifying a design on a bus whose channels stall at random."""

from dataclasses import replace
from unittest.mock import patch

from codesign.toolflow.verify import compare, testbench
from codesign.toolflow.verify.harness import choose_simulator

# The memory's first byte says in how many cycles of 256 each channel stalls, so one build serves
# every rate.
_STALLS = """  reg [39:0] dice = 40'h9e3779b97f;
  reg r_shown = 0, b_shown = 0;
  wire [7:0] stalls = ram[0][7:0];
  wire ar_open = dice[7:0] >= stalls, aw_open = dice[15:8] >= stalls;
  wire w_open = dice[23:16] >= stalls;
  wire r_open = r_shown | dice[31:24] >= stalls, b_open = b_shown | dice[39:32] >= stalls;
  always @(posedge aclk) if (|stalls) begin
    dice <= {dice[38:0], dice[39] ^ dice[37] ^ dice[20] ^ dice[18]};
    r_shown <= m_axi_rvalid & r_open & ~m_axi_rready;
    b_shown <= m_axi_bvalid & b_open & ~m_axi_bready;
  end"""


def _gated(text):
    """Return the testbench with each channel's handshake shut while that channel stalls."""
    before, dut = text.split("  accelerator dut (")
    dut, memory = dut.split("  memory_model model (")
    for channel in ("ar", "aw", "w", "r", "b"):
        valid, ready = (f"(m_axi_{channel}{end}" for end in ("valid", "ready"))
        for_dut, for_memory = (valid, ready) if channel in ("r", "b") else (ready, valid)
        dut = dut.replace(f"{for_dut})", f"{for_dut} & {channel}_open)")
        memory = memory.replace(f"{for_memory})", f"{for_memory} & {channel}_open)")
    return f"{before}{_STALLS}\n  accelerator dut ({dut}  memory_model model ({memory}"


def verify_with_stalls(workload, plan, samples, *, simulator, stalls):
    """Verify with each channel stalled in about `stalls` cycles of 256.

    With any stalls, only the values are judged, since no number of cycles is predicted for that.
    """
    if stalls and plan.hardware:
        choose_simulator(simulator, needs_verilog=True)
    top, image_text, runs, predicted = testbench.testbench, testbench.image_text, compare._runs, []

    def with_rate(image, word):
        return image_text(bytes([stalls]) + image[1:], word)

    def never_late(*arguments):
        for run in runs(*arguments):
            predicted.append(run.due)
            yield run._replace(due=run.trace.cycles) if stalls else run

    with (
        patch.object(testbench, "testbench", lambda *size: _gated(top(*size))),
        patch.object(testbench, "image_text", with_rate),
        patch.object(compare, "_runs", never_late),
    ):
        result = compare.verify(workload, plan, samples, simulator=simulator)
    return replace(result, predicted_cycles=predicted[0]) if predicted else result
