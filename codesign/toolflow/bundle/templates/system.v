// The accelerator and its memory on one chip, with the target's latency. Made by codesign.
module system #(parameter IMAGE = "") (
  input aclk,
  input aresetn,
@CONTROL_PORTS@
  output irq,
  // While the accelerator is idle, `peeked` holds the word at `peek_at` a cycle after `peek`.
  input peek,
  input [@LAST_INDEX_BIT@:0] peek_at,
  output [@LAST_DATA_BIT@:0] peeked
);
@WIRES@
  accelerator dut (@ACCELERATOR_PORTS@);
  memory_model model (@MODEL_PORTS@);

  (* no_rw_check *) reg [@LAST_DATA_BIT@:0] ram [0:@WORDS@ - 1] /* verilator public_flat_rw */;
  initial if (IMAGE != "") $readmemh(IMAGE, ram);
  assign peeked = ram_read_data;
  wire [@LAST_INDEX_BIT@:0] read_at = peek ? peek_at : ram_read_at[@LAST_INDEX_BIT@:0];
  integer lane;
  always @(posedge aclk) begin
    if (peek || ram_read) ram_read_data <= ram[read_at];
    for (lane = 0; lane < @WORD_BYTES@; lane = lane + 1)
      if (ram_write[lane])
        ram[ram_write_at[@LAST_INDEX_BIT@:0]][8 * lane +: 8] <= ram_write_data[8 * lane +: 8];
  end
endmodule

@MEMORY_MODEL@
