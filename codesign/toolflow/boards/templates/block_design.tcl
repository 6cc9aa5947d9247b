# Builds accelerator.bit and accelerator.hwh for design @DESIGN@. Made by codesign.
# Run it in its own folder: vivado -mode batch -source block_design.tcl
# It has not been run in Vivado.

create_project -force system build -part @PART@
add_files -norecurse ../accelerator.v
update_compile_order -fileset sources_1
create_bd_design system

# PYNQ has set up the processor and its DRAM by the time an overlay loads, so those need no preset.
# It leaves HP0 at 64 bits, whatever the overlay says.
set zynq [create_bd_cell -type ip -vlnv xilinx.com:ip:processing_system7 zynq]
apply_bd_automation -rule xilinx.com:bd_rule:processing_system7 \
  -config {make_external "FIXED_IO, DDR" Master "Disable" Slave "Disable"} $zynq
set_property -dict [list \
  CONFIG.PCW_USE_M_AXI_GP0 1 \
  CONFIG.PCW_USE_S_AXI_HP0 1 \
  CONFIG.PCW_S_AXI_HP0_DATA_WIDTH 64 \
  CONFIG.PCW_FPGA0_PERIPHERAL_FREQMHZ @CLOCK_MHZ@] $zynq

# Vivado infers the two AXI interfaces from the names of the ports. The driver polls, so irq is open.
create_bd_cell -type module -reference accelerator accelerator
create_bd_cell -type ip -vlnv xilinx.com:ip:proc_sys_reset reset

# Both of the Zynq's ports are AXI3. A SmartConnect cuts the accelerator's AXI4 bursts, of up to 256
# beats, into bursts of 16, and widens a narrower bus. Another turns GP0 into AXI4-Lite. The
# smaller Protocol Converter would not do: it lets one cut burst through at a time (AMD's PG059).
foreach {link master slave} {
  to_memory    accelerator/m_axi zynq/S_AXI_HP0
  to_registers zynq/M_AXI_GP0    accelerator/s_axi
} {
  set cell [create_bd_cell -type ip -vlnv xilinx.com:ip:smartconnect $link]
  set_property -dict [list CONFIG.NUM_SI 1 CONFIG.NUM_MI 1] $cell
  connect_bd_intf_net [get_bd_intf_pins $master] [get_bd_intf_pins $link/S00_AXI]
  connect_bd_intf_net [get_bd_intf_pins $link/M00_AXI] [get_bd_intf_pins $slave]
}

foreach {source sinks} {
  zynq/FCLK_CLK0 {
    zynq/M_AXI_GP0_ACLK zynq/S_AXI_HP0_ACLK reset/slowest_sync_clk
    accelerator/aclk to_memory/aclk to_registers/aclk
  }
  zynq/FCLK_RESET0_N {reset/ext_reset_in}
  reset/peripheral_aresetn {accelerator/aresetn to_memory/aresetn to_registers/aresetn}
} {
  foreach sink $sinks {
    connect_bd_net [get_bd_pins $source] [get_bd_pins $sink]
  }
}

# overlay.py has the same address for the registers.
assign_bd_address -offset 0x43C00000 -range 4K [get_bd_addr_segs accelerator/s_axi/reg0]
assign_bd_address [get_bd_addr_segs zynq/S_AXI_HP0/HP0_DDR_LOWOCM]
validate_bd_design
save_bd_design

add_files -norecurse [make_wrapper -files [get_files system.bd] -top]
set_property top system_wrapper [current_fileset]
launch_runs impl_1 -to_step write_bitstream
wait_on_run impl_1
if {[get_property PROGRESS [get_runs impl_1]] ne "100%"} {
  error "the implementation failed; see build/system.runs"
}
if {[get_property STATS.WNS [get_runs impl_1]] < 0} {
  error "the design misses @CLOCK_MHZ@ MHz; explore with a lower clock_mhz, or a smaller design"
}

# From 2020.2 the hand-off file is under system.gen, and before that under system.srcs.
file copy -force build/system.runs/impl_1/system_wrapper.bit accelerator.bit
file copy -force [lindex [glob build/system.*/sources_1/bd/system/hw_handoff/system.hwh] 0] accelerator.hwh
