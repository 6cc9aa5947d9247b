// Prints PASSED, or says what is wrong and stops with an error. Run it from the folder above.
// Made by codesign.
module testbench;
  reg aclk = 0, aresetn = 0;
  always #5 aclk = !aclk;
  wire passed, failed;
  self_test test (.aclk(aclk), .aresetn(aresetn), .passed(passed), .failed(failed));

  wire unknown = ^{
@OUTPUTS@
  } === 1'bx;
  reg [@LAST_DATA_BIT@:0] expected [0:@WORDS@ - 1];
  reg [63:0] cycle;
  integer word;
  initial begin
    $readmemh("sim/memory.hex", expected);
    $readmemh("sim/results.hex", expected);
    repeat (4) @(negedge aclk);
    aresetn = 1;
    for (cycle = 0; !passed && !failed; cycle = cycle + 1) begin
      if (unknown) $fatal(1, "FAILED: an output of the accelerator is X in cycle %0d", cycle);
      if (cycle == 64'd@CYCLE_LIMIT@) $fatal(1, "FAILED: step %0d of the self-test hangs", test.step);
      @(negedge aclk);
    end
    if (test.action == test.EXPECT)
      $fatal(1, "FAILED: register 0x%h holds %0d, not %0d", test.offset, test.chip.s_axi_rdata, test.value);
    for (word = 0; word < @WORDS@; word = word + 1)
      if (test.chip.ram[word] !== expected[word])
        $fatal(1, "FAILED: the word at byte %0d is %h, not %h", word * @WORD_BYTES@, test.chip.ram[word], expected[word]);
    if (failed) $fatal(1, "FAILED: the checksum of the memory is wrong");
    $display("PASSED: every value is right, in the predicted @CYCLES@ cycles");
    $finish;
  end
endmodule
