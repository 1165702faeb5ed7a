# shellcheck shell=bash
# Helper functions for the cases of `fatlink run`.
# shellcheck source=../builds/common.sh
. "$(dirname "${BASH_SOURCE[0]}")/../builds/common.sh"
HERE=$PROJECT/tests/cases/run

# same_under_run COMMAND...: the command prints the same and ends the same with and without `run`.
same_under_run() {
    "$@" >alone.txt 2>&1 || echo "exit $?" >>alone.txt
    fatlink run -q -- "$@" >under-run.txt 2>&1 || echo "exit $?" >>under-run.txt
    diff alone.txt under-run.txt || fail "$* differs under run"
}

# for_each_libc SOURCE FLAG...: builds ./glibc and ./musl from a file in this folder.
for_each_libc() {
    gcc -O -pthread -Wl,-z,now "$HERE/$1" "${@:2}" -o glibc
    musl-gcc -O -pthread -Wl,-z,now "$HERE/$1" "${@:2}" -o musl
}

# fat_object: t.o, a host object with one plain bundle, which a link under `run` compresses.
fat_object() {
    code_object gfx90a k.co
    "$LLVM/clang-offload-bundler" --type=o --bundle-align=4096 --targets="$HOST,${DEVICE}gfx90a" --input=/dev/null \
        --input=k.co --output=k.fb
    printf '%s\n' '.section .hip_fatbin,"a"' '.p2align 12' 'fb: .incbin "k.fb"' '.section .hipFatBinSegment,"aw"' \
        '.p2align 3' '.long 0x48495046,1' '.quad fb,0' '.section .note.GNU-stack,""' | gcc -c -x assembler - -o t.o
    export FATLINK_ROCM=6.2
}

is_compressed() { grep -qa CCOB "$1" || fail "$1 is not compressed"; }
is_plain() { grep -qa __CLANG_OFFLOAD_BUNDLE__ "$1" || fail "$1 is not plain"; }

# wait_for FILE
wait_for() {
    for _ in $(seq 1200); do
        [[ ! -e $1 ]] || return 0
        sleep 0.05
    done
    fail "$1 did not appear"
}
