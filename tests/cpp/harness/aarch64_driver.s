// Runs one kernel under qemu-user. Its standard input is a memory image, which it maps at a fixed address and which
// starts with the Header of emulator.cpp.
        .equ    image, 0x40000000
        .equ    scratch_area_shift, 26

        .text
        .globl  _start
_start:
        mov     x0, #0                  // lseek(0, 0, SEEK_END)
        mov     x1, #0
        mov     x2, #2
        mov     x8, #62
        svc     #0
        mov     x1, x0                  // mmap(image, size, read | write | execute, shared | fixed, 0, 0)
        mov     x0, #image
        mov     x2, #7
        mov     x3, #0x11
        mov     x4, #0
        mov     x5, #0
        mov     x8, #222
        svc     #0
        mov     x19, x0
        ldr     x9, [x19]
        ldp     x0, x1, [x19, #8]
        adr     x2, context
        blr     x9
        str     w0, [x19, #32]
        mov     x0, #0                  // exit(0)
        mov     x8, #93
        svc     #0

// Acts as two threads, of which the second finishes first.
parallel_for:
        stp     x29, x30, [sp, #-48]!
        lsr     x4, x0, #1
        stp     x2, x3, [sp, #16]
        str     x4, [sp, #32]
        mov     x9, x2
        mov     x1, x0
        mov     x0, x4
        mov     x2, x3
        blr     x9
        ldp     x9, x2, [sp, #16]
        mov     x0, #0
        ldr     x1, [sp, #32]
        ldp     x29, x30, [sp], #48
        br      x9

scratch:
        mov     x9, #image
        ldr     x9, [x9, #24]
        add     x0, x9, x0, lsl #scratch_area_shift
        ret

        .balign 8
context:
        .quad   parallel_for, scratch, 2
