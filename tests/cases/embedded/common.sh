# shellcheck shell=bash

# embed OUT.o FILE...: an object that holds each file in .rodata, after a few odd bytes of text.
embed() {
    local file
    for file in "${@:2}"; do
        printf '.section .rodata\n.ascii "before it"\n.incbin "%s"\n.ascii "and more"\n' "$file"
    done | "$LLVM/clang" -x assembler -c -Wa,--noexecstack - -o "$1" ${TARGET:+"--target=$TARGET"}
}

# bundle OUT GPU...: a plain bundle of GPU.co for each, and OUT.z, the same compressed. LLVM writes both.
bundle() {
    local gpu targets=$HOST inputs=(--input=/dev/null)
    for gpu in "${@:2}"; do
        [[ -e $gpu.co ]] || code_object "$gpu" "$gpu.co"
        targets+=,$DEVICE$gpu
        inputs+=("--input=$gpu.co")
    done
    "$LLVM/clang-offload-bundler" --type=o --bundle-align=4096 --targets="$targets" "${inputs[@]}" --output="$1"
    "$LLVM/clang-offload-bundler" --type=o --compress --targets="$targets" "${inputs[@]}" --output="$1.z"
}

# spirv_module OUT [NAME]: a kernel that calls a function which follows it.
spirv_module() {
    "$LLVM/llc" -O0 -mtriple=spirv64-unknown-unknown -filetype=obj -o "$1" <<IR
define spir_kernel void @${2:-k}() { call spir_func void @f() ret void }
define spir_func void @f() { ret void }
IR
}

# zebin OUT: the tables of a zebin for version 12.60.7 of Intel's GPUs, which is Ponte Vecchio.
zebin() {
    "$LLVM/clang" -x assembler -c - -o "$1" <<'ASSEMBLY'
.section .ze_info, "", @0xff000011
.ascii "version: '1.8'\n"
.section .note.intelgt.compat, "", @note
.long 8, 4, 6
.asciz "IntelGT"
.long 12 << 22 | 60 << 14 | 7
ASSEMBLY
    poke "$1" 18 '\xcd\x00'
}

# lists FILE TARGET...: these are the targets of the file's code, in order. An embedded one has a + before it.
lists() {
    local found
    found=$(fatlink list --json "$1" | python3 -c '
import json, sys
print(*["+" * row.get("embedded", False) + row["target"] for row in json.load(sys.stdin) if row["size"]])')
    [[ $found == "${*:2}" ]] || fail "$1 has '$found', not '${*:2}'"
}
