# shellcheck shell=bash
# What the cases on kpack share.
# shellcheck source=tests/cases/prelude
source "$(dirname "${BASH_SOURCE[0]}")/../prelude"

make_kpack() { /usr/bin/python3 "$PROJECT/tests/cases/kpack/make.py" "$@"; }

# codes GPU...: GPU.0 and GPU.1, two code objects for each.
codes() {
    local gpu number
    for gpu; do
        for number in 0 1; do
            code_object "${gpu%%:*}" "$gpu.$number" "kernel_$number"
        done
    done
}

# archives ROOT SCHEME GPU...: the archive of lib/libk.so for each GPU, from the files of `codes`.
archives() {
    local gpu
    for gpu in "${@:3}"; do
        make_kpack archive "$1/.kpack/k_$gpu.kpack" "$2" "lib/libk.so#0,$gpu,$gpu.0" "lib/libk.so#1,$gpu,$gpu.1"
    done
}

# split_library OUT NAME SEARCH_PATH...: a library with two split wrappers, and the bundle stale.bundle if there is one.
split_library() {
    make_kpack marker marker "${@:2}"
    mkdir -p "$(dirname "$1")"
    gcc -shared -xassembler - -o "$1" <<ASSEMBLY
.section .rocm_kpack_ref, "a"
marker: .incbin "marker"
.section .hipFatBinSegment, "aw"
.balign 8
.irp number, 0, 1
.ascii "HIPK"
.long 1
.quad marker, \\number
.endr
.section .hip_fatbin, "a"
.balign 4096
$([[ ! -f stale.bundle ]] || echo '.incbin "stale.bundle"')
.section .note.GNU-stack, ""
ASSEMBLY
}

# split_dll OUT: the same for Windows, with its archives in .kpack beside it.
split_dll() {
    make_kpack marker marker lib/libk.so .kpack/k_@GFXARCH@.kpack
    "$LLVM/clang" --target=x86_64-pc-windows-msvc -c -xassembler - -o split.obj <<'ASSEMBLY'
.section .kpackrf, "dr"
marker: .incbin "marker"
.section .hipFatBinSegment, "dr"
.p2align 3
.quad 0x14b504948, marker, 0
.quad 0x14b504948, marker, 1
.section .hip_fatbin, "dr"
.p2align 12
.incbin "stale.bundle"
ASSEMBLY
    "$LLVM/lld-link" /dll /noentry split.obj "/out:$1"
}

# install_split ROOT SCHEME GPU...: lib/libk.so and its archives, as ROCm lays them out.
install_split() {
    split_library "$1/lib/libk.so" lib/libk.so ../.kpack/k_@GFXARCH@.kpack
    archives "$@"
}

# has_codes ARCHIVE GPU: another reader than ours finds the files of `codes` in it.
has_codes() {
    local number
    for number in 0 1; do
        make_kpack payload "$1" "lib/libk.so#$number" "$2" | cmp - "$2.$number"
    done
}

# rows PATH...: the bundle and target of each row of the listing, on one line.
rows() {
    fatlink list --json "$@" |
        python3 -c 'import json, sys; print(*("{bundle}={target}".format(**row) for row in json.load(sys.stdin)))'
}
