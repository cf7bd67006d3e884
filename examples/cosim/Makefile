# Runs one test of responder_bench.py against the rocemu that listens at SIM_PORT. BUG=1 switches the design's bug on.
HERE := $(dir $(abspath $(lastword $(MAKEFILE_LIST))))
TEST ?= conform
export SIM_PORT ?= sim.sock
export BUG ?= 0
export PYTHONPATH := $(HERE):$(HERE)../../tools/cosim

SIM ?= icarus
VERILOG_SOURCES := $(HERE)write_responder.v
COCOTB_TOPLEVEL := write_responder
COCOTB_TEST_MODULES := responder_bench
COCOTB_TEST_FILTER := $(TEST)

include $(shell cocotb-config --makefiles)/Makefile.sim
