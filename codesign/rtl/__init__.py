"""The hardware half: sequencer, DMA, scratchpads and the AXI ports."""
