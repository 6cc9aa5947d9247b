// A whole chip that runs the self-test once it is configured. Made by codesign.
module top (
  input clock,
  output running,
  output passed,
  output failed
);
  reg [4:0] waking = 0;
  always @(posedge clock) if (!waking[4]) waking <= waking + 1;
  self_test test (.aclk(clock), .aresetn(waking[4]), .passed(passed), .failed(failed));
  assign running = !passed && !failed;
endmodule
