"""tmp"""
from codesign.fpga.resources import Resources
def epilogue_resources(lanes, widths): return Resources(600,500,4)*lanes
def hardware_resources(hardware): 
    r=Resources(3000,3000,0,hardware.sram_bytes/4096)
    for a in hardware.atoms: r=r+a.resources(hardware.widths)
    return r
