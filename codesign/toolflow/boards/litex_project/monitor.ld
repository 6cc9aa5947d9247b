/* The monitor runs from the ROM. Its variables and the stack share the small RAM. */
INCLUDE generated/regions.ld
ENTRY(start)
SECTIONS {
  .text : { KEEP(*(.start)) *(.text*) *(.rodata* .srodata*) . = ALIGN(4); } > rom
  .data : { data_first = .; *(.data* .sdata*) data_end = .; } > sram AT > rom
  .bss : { *(.bss* .sbss* COMMON) bss_end = .; } > sram
  data_in_rom = LOADADDR(.data);
  stack_end = ORIGIN(sram) + LENGTH(sram);
}
