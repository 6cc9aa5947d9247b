// A tile of multipliers, as it might come from another project. verilog_tile.py makes an atom of it.
//
// It multiplies a vector by a ROWS x COLS matrix in every cycle. The matrix is written a row at a
// time into a shadow copy, which `commit` makes current for the vector of that same cycle.
// A vector's sums come LATENCY = 3 cycles after it.

`default_nettype none

module mac_tile #(
    parameter ROWS     = 4,
    parameter COLS     = 4,
    parameter WIDTH    = 9,
    parameter ROW_BITS = 2,
    parameter SUM_BITS = 20
) (
    input  wire                     clk,
    input  wire                     write,
    input  wire [ROW_BITS-1:0]      write_row,
    input  wire [COLS*WIDTH-1:0]    write_data,
    input  wire                     commit,
    input  wire [ROWS*WIDTH-1:0]    vector_in,
    output wire [COLS*SUM_BITS-1:0] sums
);
  reg [ROWS*WIDTH-1:0] held = 0;
  always @(posedge clk) held <= vector_in;

  genvar row, col;
  generate
    for (col = 0; col < COLS; col = col + 1) begin : column
      wire [ROWS*SUM_BITS-1:0] products;

      for (row = 0; row < ROWS; row = row + 1) begin : element
        localparam [ROW_BITS-1:0] OWN_ROW = row;
        reg signed [WIDTH-1:0] shadow = 0, weight = 0;
        reg signed [SUM_BITS-1:0] product = 0;
        always @(posedge clk) begin
          if (write && write_row == OWN_ROW) shadow <= write_data[col*WIDTH+:WIDTH];
          if (commit) weight <= shadow;
          product <= weight * $signed(held[row*WIDTH+:WIDTH]);
        end
        assign products[row*SUM_BITS+:SUM_BITS] = product;
      end

      integer term;
      reg [SUM_BITS-1:0] total, sum = 0;
      always @* begin
        total = 0;
        for (term = 0; term < ROWS; term = term + 1) total = total + products[term*SUM_BITS+:SUM_BITS];
      end
      always @(posedge clk) sum <= total;
      assign sums[col*SUM_BITS+:SUM_BITS] = sum;
    end
  endgenerate
endmodule
