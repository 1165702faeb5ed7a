# The source of tests/samples/cuda: two registered fat binaries of filler text, with an entry in each codec.

.macro entry kind, architecture, flags, decompressed, payload:vararg
    .short \kind, 0x0101
    .long 64
    .quad 3f - 1f
    .if \decompressed
    .long 2f - 1f
    .else
    .long 0
    .endif
    .long 0, 0, \architecture
    .quad 0, \flags, 0, \decompressed
1:  .ascii \payload
2:  .balign 8
3:
.endm

.macro fat_binary
    .section .nv_fatbin, "a"
    .balign 8
4:  .long 0xba55ed50, 0x100001
    .quad 6f - 5f
5:  entry 2, 80, 0x11, 0, "a plain cubin"
    entry 2, 90, 0x102011, 109, "\x4f", "text", "\x04\x00\x51\x50", "tail."
    entry 1, 90, 0x8011, 4, "\x28\xb5\x2f\xfd\x20\x04\x21\x00\x00", "ptx."
    entry 8, 90, 0x18011, 0, "IR"
6:  .section .nvFatBinSegment, "aw"
    .long 0x466243b1, 1
    .quad 4b, 0
.endm

fat_binary
fat_binary
