# shellcheck shell=bash
# A stand-in SYCL runtime, main.o, and objects that register images as Intel's compiler has them do.
# shellcheck source=../prelude
. "$(dirname "${BASH_SOURCE[0]}")/../prelude"
PATH=$PATH:$LLVM
export LD_LIBRARY_PATH=$WORK
gcc -O1 -shared -fPIC "$PROJECT/tests/cases/inflate/runtime.c" -Wl,-soname,libsycl.so.8 -o libsycl.so.8
ln -s libsycl.so.8 libsycl.so
printf 'int leaf(int *p) { return *p; }\nint main(void) { return 0; }\n' >main.c
gcc -g -fPIC -c main.c

# sycl_source TARGET [COUNT [SEED]]: TARGET.s, with images TARGET.0 and so on. They are near-copies of each other, with
# repeats at short distances and stretches that do not compress.
sycl_source() {
    python3 - "$1" "${2:-24}" "${3:-1}" >"$1.s" <<'PYTHON'
import pathlib, random, sys
target, count, chance = sys.argv[1], int(sys.argv[2]), random.Random(int(sys.argv[3]))
body = bytearray(chance.randbytes(3000))
for index in range(count):
    for _ in range(20):
        at = chance.randrange(len(body))
        body[at : at + chance.randrange(9)] = chance.randbytes(chance.choice([1, 1, 2, 4, 15, 16, 17, 62, 63, 200]) // (index % 9 + 1))
    repeat = chance.randbytes(chance.randrange(1, 20)) * chance.randrange(60)
    pathlib.Path(f"{target}.{index}").write_bytes(b"\3\2\x23\7" + body + repeat)
    print(f'.section "__CLANG_OFFLOAD_BUNDLE__sycl-{target}", "a"\n.balign 16')
    print(f'start{index}: .incbin "{target}.{index}"\n.Lend{index}:')
print('.section .data.rel.ro, "aw"\n.balign 8\nrecords:')
for index in range(count):
    print(f".quad 0x40002, 0, 0, 0, 0, 0, start{index}, .Lend{index}, 0, 0, 0, 0")
print(f".globl descriptor_{target}\n.protected descriptor_{target}\ndescriptor_{target}: .short 1, {count}, 0, 0\n.quad records")
print(f".text\nregister: lea descriptor_{target}(%rip), %rdi\njmp __sycl_register_lib@PLT")
print('.section .init_array.00001, "aw"\n.balign 8\n.quad register\n.section .note.GNU-stack, ""')
PYTHON
}

# sycl_object TARGET [COUNT [SEED]]: the same, assembled as TARGET.o.
sycl_object() {
    sycl_source "$@"
    gcc -c "$1.s"
}

# link OUT FLAG...
link() { gcc main.o "${@:2}" -L. -lsycl -o "$1"; }

# registered FILE: runs a program, or loads a library, and prints what it registers.
registered() {
    if [[ $1 == *.so ]]; then env "LD_PRELOAD=./$1" true 2>&1; else "./$1" 2>&1; fi
}

self_inflate() { says "1 file compressed" fatlink compress --self-inflating "$@"; }

# round_trip FILE: it registers the same when it is self-inflating, when that is stripped, and when it is plain again.
round_trip() {
    local expected step
    expected=$(registered "$1")
    [[ $expected == *"images, hash"* ]] || fail "the plain $1 registers: $expected"
    for step in self_inflate strip "fatlink decompress -q" self_inflate; do
        $step "$1"
        [[ $(registered "$1") == "$expected" ]] || fail "after $step, $1 registers: $(registered "$1")"
    done
}

# section_offset FILE NAME
section_offset() { echo $((0x$(objdump -h "$1" | awk -v name="$2" '$2 == name { print $6 }'))); }
