from codesign.fpga.resources import Resources
from codesign.machine.area import epilogue_resources
def resources(rows, cols, lanes, depth, widths): return Resources(50*cols+20*rows,10,rows*cols)+epilogue_resources(lanes,widths)
