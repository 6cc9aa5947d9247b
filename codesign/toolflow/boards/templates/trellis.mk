# The ULX3S's bitstream, with open tools. Made by codesign.
LOADER_BOARD := ulx3s
USUAL_PORT := /dev/ttyUSB0

on_path = $(if $(shell command -v $(1)),$(1),yowasp-$(1))
tool = $(if $(call exists,$(SCRIPTS)/yowasp-$(1)),$(SCRIPTS)/yowasp-$(1),$(call on_path,$(1)))
YOSYS ?= $(call tool,yosys)
NEXTPNR_ECP5 ?= $(call tool,nextpnr-ecp5)
ECPPACK ?= $(call tool,ecppack)

# nextpnr fails if a clock misses its frequency.
build/top.bit: build/top.v
	cd build && $(YOSYS) -q -l yosys.log -p "read_verilog -sv $$(echo *.v); @ECP5_SYNTHESIS@ -top top -json top.json"
	$(PYTHON) ../fpga/pack_dsps.py build/top.json build/packed.json
	cd build && $(NEXTPNR_ECP5) @ECP5_OPTIONS@ --json packed.json --lpf top.lpf --placer static --textcfg top.config -q -l place.log
	cd build && $(ECPPACK) --compress top.config top.bit
