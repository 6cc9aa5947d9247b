// Runs every start of the program on one sample, and checks its status, its cycles, and then the
// CRC-32 of all memory. The host's results are in the image beforehand. Made by codesign.
module self_test #(parameter IMAGE = "sim/memory.hex") (
  input aclk,
  input aresetn,
  output reg passed,
  output reg failed
);
  localparam [1:0] WRITE = 0, AWAIT = 1, EXPECT = 2, CHECKSUM = 3;
  reg [@LAST_STEP_BIT@:0] step;
  reg [1:0] action;
  reg [7:0] offset;
  reg [31:0] value;
  always @* case (step)
@STEPS@
  endcase

  function [31:0] crc32(input [31:0] so_far, input [@LAST_DATA_BIT@:0] word);
    integer i;
    begin
      crc32 = so_far;
      for (i = 0; i <= @LAST_DATA_BIT@; i = i + 1)
        crc32 = crc32 >> 1 ^ {32{crc32[0] ^ word[i]}} & 32'hEDB88320;
    end
  endfunction

  reg asked, summing;
  reg [@LAST_INDEX_BIT@ + 1:0] word;
  reg [31:0] crc;
  wire going = aresetn && !passed && !failed;
  wire writes = going && action == WRITE && !asked, reads = going && action == EXPECT && !asked;
  wire peek = going && action == CHECKSUM && word != @WORDS@;
  wire awready, arready, bvalid, rvalid, irq;
  wire [31:0] rdata;
  wire [@LAST_DATA_BIT@:0] peeked;
  system #(.IMAGE(IMAGE)) chip (
    .aclk(aclk), .aresetn(aresetn), .irq(irq),
    .s_axi_awaddr(offset), .s_axi_awvalid(writes), .s_axi_awready(awready),
    .s_axi_wdata(value), .s_axi_wstrb(4'hF), .s_axi_wvalid(writes), .s_axi_wready(),
    .s_axi_bresp(), .s_axi_bvalid(bvalid), .s_axi_bready(1'b1),
    .s_axi_araddr(offset), .s_axi_arvalid(reads), .s_axi_arready(arready),
    .s_axi_rdata(rdata), .s_axi_rresp(), .s_axi_rvalid(rvalid), .s_axi_rready(1'b1),
    .peek(peek), .peek_at(word[@LAST_INDEX_BIT@:0]), .peeked(peeked));

  always @(posedge aclk) begin
    summing <= peek;
    if (peek) word <= word + 1;
    if (summing) crc <= crc32(crc, peeked);
    if (writes && awready || reads && arready) asked <= 1;
    if (rvalid && rdata !== value) failed <= 1;
    else if (bvalid || rvalid || action == AWAIT && irq) {asked, step} <= {1'b0, step + 1'b1};
    if (going && action == CHECKSUM && !peek && !summing)
      {passed, failed} <= ~crc === value ? 2'b10 : 2'b01;
    if (!aresetn) begin
      {passed, failed, asked, summing, step, word} <= 0;
      crc <= 32'hFFFFFFFF;
    end
  end
endmodule
