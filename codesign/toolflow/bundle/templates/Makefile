# Made by codesign. README.md says what each target does. Results go into build/.

# The tools that were installed with codesign come first, if they are still there; then PATH's.
SCRIPTS := @SCRIPTS@
VERILATOR_BIN := @VERILATOR_BIN@
exists = $(shell test -x $(1) && echo yes)
on_path = $(if $(shell command -v $(1)),$(1),yowasp-$(1))
tool = $(if $(call exists,$(SCRIPTS)/yowasp-$(1)),$(SCRIPTS)/yowasp-$(1),$(call on_path,$(1)))
YOSYS ?= $(call tool,yosys)
NEXTPNR_ECP5 ?= $(call tool,nextpnr-ecp5)
ECPPACK ?= $(call tool,ecppack)
# That Verilator needs the compiler, make and perl that lie beside it.
VERILATOR ?= $(if $(call exists,$(VERILATOR_BIN)/verilator),PATH=$(VERILATOR_BIN):"$$PATH" )verilator

# Why the accelerator, or the whole chip, does not fit the @ECP5_PART@. Empty if it should.
ACCELERATOR_MISFIT := @ACCELERATOR_MISFIT@
TOP_MISFIT := @TOP_MISFIT@
refuse = $(if $($(1)),$(error $($(1)) To try all the same: make $@ $(1)=))

ECP5 := @ECP5_OPTIONS@
SYSTEM := accelerator.v sim/system.v
BENCH := $(SYSTEM) sim/self_test.v sim/testbench.v
VERILATE := $(VERILATOR) -j 0 -Wno-lint -Wno-style --output-split 40000 -MAKEFLAGS OPT_FAST=-O1

.PHONY: test test-icarus lint simulate synth-xc7 place-ecp5 vivado bitstream

test: | build
	$(VERILATE) --binary --top-module testbench -Mdir build/testbench $(BENCH)
	build/testbench/Vtestbench

test-icarus: | build
	iverilog -g2012 -s testbench -o build/testbench.vvp $(BENCH)
	vvp -n build/testbench.vvp

lint:
	$(VERILATOR) --lint-only -Wall sim/lint.vlt accelerator.v

simulate: | build
	$(CC) -std=c99 -O2 -Wall -Wextra -pedantic -c driver/accelerator.c -o build/driver.o
	$(VERILATE) --cc --exe --build --top-module system -Mdir build/system -o ../simulate \
		$(SYSTEM) $(abspath driver/simulate.cpp build/driver.o)

synth-xc7: | build
	$(YOSYS) -q -l build/xc7.log -p "read_verilog -sv accelerator.v; @XC7_SYNTHESIS@ -top accelerator"

place-ecp5: | build
	$(call refuse,ACCELERATOR_MISFIT)
	$(YOSYS) -q -l build/ecp5.log -p "read_verilog -sv accelerator.v; @ECP5_SYNTHESIS@ -top accelerator -json build/accelerator.json"
	python3 fpga/pack_dsps.py build/accelerator.json build/packed.json
	$(NEXTPNR_ECP5) $(ECP5) --json build/packed.json --out-of-context --placer static --lpf fpga/accelerator.lpf -l build/place.log

vivado:
	vivado -mode batch -nojournal -nolog -source fpga/vivado.tcl

bitstream: | build
	$(call refuse,TOP_MISFIT)
	$(YOSYS) -q -l build/top.log -p "read_verilog -sv $(SYSTEM) sim/self_test.v fpga/top.v; @ECP5_SYNTHESIS@ -top top -json build/top.json"
	$(NEXTPNR_ECP5) $(ECP5) --json build/top.json --lpf fpga/top.lpf --textcfg build/top.config -l build/top_place.log
	$(ECPPACK) --compress build/top.config build/top.bit

build:
	mkdir build
