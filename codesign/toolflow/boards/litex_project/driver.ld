/* The driver runs from the DRAM, after the memory image. Its zeros are sent along with it. */
ENTRY(entry)
SECTIONS {
  . = FIRST;
  .text : { KEEP(*(.entry)) *(.text* .rodata* .srodata* .data* .sdata* .bss* .sbss* COMMON) }
  ASSERT(. <= END, "the DRAM has no room for the driver beside the memory image")
}
