// AXI's rules for the accelerator's own signals. Its inputs are free, but for a first reset.
// `ports.svh` declares each port as a signal, and instantiates the accelerator.
module axi_rules (input aclk);
  `include "ports.svh"

  reg begun = 0;
  always @(posedge aclk) begun <= 1;
  always @* if (!begun) assume (!aresetn);

  wire [31:0] ar_last = m_axi_araddr[11:0] + (m_axi_arlen << m_axi_arsize);
  wire [31:0] aw_last = m_axi_awaddr[11:0] + (m_axi_awlen << m_axi_awsize);

  `define WAITS(name, valid, ready, payload) \
    if ($past(valid && !ready)) name: assert (valid && $stable(payload));

  always @(posedge aclk) if (begun) begin
    if (!$past(aresetn)) begin
      a_reset_leaves_nothing_valid: assert (
        !(m_axi_arvalid || m_axi_awvalid || m_axi_wvalid || s_axi_bvalid || s_axi_rvalid));
    end else begin
      `WAITS(a_read_address_waits, m_axi_arvalid, m_axi_arready, {m_axi_araddr, m_axi_arlen})
      `WAITS(a_write_address_waits, m_axi_awvalid, m_axi_awready, {m_axi_awaddr, m_axi_awlen})
      // Only during a run: a bus that answers a burst too soon lets an abort end with words left.
      if (!irq)
        `WAITS(a_word_waits, m_axi_wvalid, m_axi_wready, {m_axi_wdata, m_axi_wstrb, m_axi_wlast})
      `WAITS(a_response_waits, s_axi_bvalid, s_axi_bready, s_axi_bresp)
      `WAITS(a_register_value_waits, s_axi_rvalid, s_axi_rready, {s_axi_rdata, s_axi_rresp})
      if ($rose(s_axi_bvalid)) a_response_follows_a_write: assert ($past(s_axi_awready));
      if ($rose(s_axi_rvalid)) a_value_follows_a_read: assert ($past(s_axi_arvalid && s_axi_arready));
      if ($rose(m_axi_arvalid) || $past(m_axi_arready) && m_axi_arvalid)
        a_read_burst_is_aligned_within_a_page: assert (ar_last < 4096 && ar_last % `BUS_BYTES == 0);
      if ($rose(m_axi_awvalid) || $past(m_axi_awready) && m_axi_awvalid)
        a_write_burst_is_aligned_within_a_page: assert (aw_last < 4096 && aw_last % `BUS_BYTES == 0);
    end
    bursts_increment_by_whole_words: assert (
      m_axi_arburst == 1 && 1 << m_axi_arsize == `BUS_BYTES &&
      m_axi_awburst == 1 && 1 << m_axi_awsize == `BUS_BYTES);
  end
endmodule
