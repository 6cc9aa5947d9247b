# Places and routes the accelerator alone. Run it from the folder above. Made by codesign.
# NOT RUN: codesign's authors have no Vivado, so this script is untested.
file mkdir build
read_verilog -sv accelerator.v
read_xdc -mode out_of_context fpga/accelerator.xdc
synth_design -top accelerator -part @XC7_PART@ -mode out_of_context
opt_design
place_design
route_design
report_utilization -file build/vivado_utilization.txt
report_timing_summary -file build/vivado_timing.txt
write_checkpoint -force build/accelerator.dcp
