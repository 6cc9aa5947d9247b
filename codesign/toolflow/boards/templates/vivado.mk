# The Arty's bitstream, by the Vivado script that LiteX writes. It has not been run. Made by codesign.
LOADER_BOARD := arty_a7_100t
USUAL_PORT := /dev/ttyUSB1
VIVADO ?= vivado

build/top.bit: build/top.v
	cd build && $(VIVADO) -mode batch -source top.tcl
