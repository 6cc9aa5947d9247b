# Made by codesign. README.md says what each target does. Results go into build/.

# The Python that codesign was installed in comes first, if it is still there, since it has LiteX.
INSTALLED_PYTHON := @PYTHON@
SCRIPTS := @SCRIPTS@
exists = $(shell test -x $(1) && echo yes)
PYTHON ?= $(if $(call exists,$(INSTALLED_PYTHON)),$(INSTALLED_PYTHON),python3)
PORT ?= $(USUAL_PORT)

.PHONY: all load run
.DELETE_ON_ERROR:

all: build/top.bit build/driver.bin

include bitstream.mk

# Generating the SoC empties its ROM, so the monitor is compiled in the same step.
build/top.v: soc.py firmware.py settings.json subsystem.v $(wildcard ../accelerator.v) $(wildcard monitor.*)
	$(PYTHON) soc.py
	$(PYTHON) firmware.py monitor

build/driver.bin: entry.c monitor.h driver.ld firmware.py settings.json $(wildcard ../driver/accelerator.*)
	$(PYTHON) firmware.py driver

load: build/top.bit
	openFPGALoader --board $(LOADER_BOARD) build/top.bit

run: build/driver.bin
	$(if $(and $(INPUTS),$(OUTPUTS)),,$(error usage: make run INPUTS=x.npy OUTPUTS=y.npy))
	$(PYTHON) client.py "$(PORT)" "$(INPUTS)" "$(OUTPUTS)"
