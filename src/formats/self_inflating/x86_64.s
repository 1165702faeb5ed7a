# The stub for x86-64 Linux. It checks the stream, fills each of its ranges, and jumps to the code whose place it took.
# It calls no library, needs no relocation, and must start a page. docs/self-inflating.md describes the stream.
#
# After a change:  as x86_64.s -o stub.o && objcopy -O binary -j .text stub.o x86_64.bin

        .intel_syntax noprefix

        .set SYS_WRITE, 1
        .set SYS_MMAP, 9
        .set SYS_MPROTECT, 10
        .set SYS_MADVISE, 28
        .set SYS_READLINK, 89
        .set SYS_EXIT_GROUP, 231
        .set PROT_READ, 1
        .set PROT_READ_WRITE, 3
        .set MAP_PRIVATE_FIXED_ANONYMOUS, 0x32
        .set MADV_HUGEPAGE, 14
        .set MADV_POPULATE_WRITE, 23
        .set PAGE, 4096

# Reads a number at \part into rax, and steps over it. Uses rsi.
        .macro take_number part
        movzx eax, byte ptr [\part]
        inc \part
        btr eax, 7
        jnc 2f
1:      movzx esi, byte ptr [\part]
        inc \part
        shl rax, 7
        btr esi, 7
        lea rax, [rax + rsi]
        jc 1b
2:
        .endm

        .macro system_call number
        mov eax, \number
        syscall
        .endm

        .text
start:
        endbr64
        # A constructor's three arguments, of which a program's entry point needs the last, and what a callee preserves.
        .irp register, rdi, rsi, rdx, rbx, rbp, r12, r13, r14, r15
        push \register
        .endr

        # The stream is trusted once its checksum is right, as the code beside it is.
        lea rbx, [rip + start]
        add rbx, [rip + trailer]
        mov rdx, [rip + trailer + 8]
        lea rdx, [rbx + rdx - 8]
        mov rsi, rbx
        movabs rdi, 0x9e3779b97f4a7c15
        mov rax, rdi
sum_word:
        xor rax, [rsi]
        imul rax, rdi
        rol rax, 29
        add rsi, 8
        cmp rsi, rdx
        jb sum_word
        cmp rax, [rdx]
        jne damaged

        mov rax, rbx
        sub rax, [rbx + 16]
        mov rcx, [rbx + 24]
        add rcx, rax
        push rcx                        # [rsp + 16]: where to go on
        push rax                        # [rsp + 8]: what the loader added to every address
        push qword ptr [rbx + 32]       # [rsp]: how many ranges are left
        add rbx, 40

next_range:                             # rbx: the range's header
        mov rdi, [rbx]
        add rdi, [rsp + 8]
        mov rsi, [rbx + 8]
        mov edx, PROT_READ_WRITE
        mov r10d, MAP_PRIVATE_FIXED_ANONYMOUS
        or r8, -1
        xor r9d, r9d
        system_call SYS_MMAP
        cmp rax, rdi
        jne no_memory
        # Faulting pages in one by one would take longer than decoding. A kernel may refuse either advice.
        mov edx, MADV_HUGEPAGE
        system_call SYS_MADVISE
        mov edx, MADV_POPULATE_WRITE
        system_call SYS_MADVISE

        lea rbp, [rdi + rsi]            # rdi: the output, and rbp: its end
        lea r15, [rbp - 16]             # r15: the last place with room for sixteen bytes
        lea r8, [rbx + 48]              # r8: literals
        mov r9, r8
        add r9, [rbx + 16]              # r9: tokens
        mov r10, r9
        add r10, [rbx + 24]             # r10: lengths
        mov r11, r10
        add r11, [rbx + 32]             # r11: distances
        xor r12d, r12d                  # r12 to r14: the recent distances
        xor r13d, r13d
        xor r14d, r14d

next_sequence:
        movzx edx, byte ptr [r9]
        inc r9
        mov ecx, edx
        shr ecx, 2
        cmp ecx, 16
        ja long_literals
        cmp rdi, r15
        ja exact_literals
        movups xmm0, [r8]
        movups [rdi], xmm0
        add r8, rcx
        add rdi, rcx

choose_distance:
        and edx, 3
        jz copy
        cmp edx, 2
        mov rax, r13
        jb replace_second
        mov rax, r14
        je replace_third
        take_number r11
replace_third:
        mov r14, r13
replace_second:
        mov r13, r12
        mov r12, rax

copy:
        take_number r10
        mov rsi, rdi
        sub rsi, r12
        lea rdx, [rdi + rax]
        cmp r12, 16
        jb exact_copy
        cmp rdx, r15
        ja exact_copy
copy_sixteen:
        movups xmm0, [rsi]
        movups [rdi], xmm0
        add rsi, 16
        add rdi, 16
        cmp rdi, rdx
        jb copy_sixteen
        mov rdi, rdx
        jmp next_sequence

long_literals:
        cmp ecx, 63
        jne exact_literals
        take_number r10
        add rcx, rax
exact_literals:
        mov rsi, r8
        rep movsb
        mov r8, rsi
        jmp choose_distance

exact_copy:
        mov rcx, rax
        rep movsb
        cmp rdi, rbp
        jb next_sequence

        mov rsi, [rbx + 8]
        sub rdi, rsi
        mov edx, PROT_READ
        mov rbx, r11                    # The next range follows the distances.
        system_call SYS_MPROTECT
        test rax, rax
        jnz no_memory
        dec qword ptr [rsp]
        jnz next_range

        add rsp, 16
        .irp register, r11, r15, r14, r13, r12, rbp, rbx, rdx, rsi, rdi
        pop \register
        .endr
        jmp r11

damaged:
        lea r12, [rip + damaged_text]
        jmp stop
no_memory:
        lea r12, [rip + no_memory_text]

# Prints the name of this file, if /proc has it, and then the text at r12. Ends the process as the loader would.
stop:
        sub rsp, PAGE - 128
        mov rdi, rsp
        lea rsi, [rip + mappings_text]
        call append_text
        lea rdx, [rip + start]
        call append_hexadecimal
        mov al, '-'
        stosb
        add rdx, PAGE
        call append_hexadecimal
        mov byte ptr [rdi], 0

        mov rdi, rsp
        lea rsi, [rsp + 64]
        mov edx, PAGE - 512
        system_call SYS_READLINK
        mov rdi, rsi
        test rax, rax
        jg add_cause
        lea rsi, [rip + unnamed_text]
        call append_text
        xor eax, eax
add_cause:
        add rdi, rax
        mov rsi, r12
        call append_text

        lea rsi, [rsp + 64]
        mov rdx, rdi
        sub rdx, rsi
        mov edi, 2
        system_call SYS_WRITE
        mov edi, 127
        system_call SYS_EXIT_GROUP
        ud2

# Copies the text at rsi to rdi, without the zero that ends it.
append_text:
        lodsb
        stosb
        test al, al
        jnz append_text
        dec rdi
        ret

# Writes rdx at rdi, with no leading zeros.
append_hexadecimal:
        bsr rcx, rdx
        and ecx, -4
next_digit:
        mov rax, rdx
        shr rax, cl
        and al, 15
        cmp al, 10
        jb below_ten
        add al, 'a' - '0' - 10
below_ten:
        add al, '0'
        stosb
        sub ecx, 4
        jns next_digit
        ret

mappings_text:  .asciz "/proc/self/map_files/"
unnamed_text:   .asciz "a self-inflating file"
damaged_text:   .asciz ": cannot restore its SYCL images: the file is damaged\n"
no_memory_text: .asciz ": cannot restore its SYCL images: out of memory\n"

# fatlink appends two words: how far the stream is from `start`, and its size.
trailer:
