# shellcheck shell=bash
. "$(dirname "$0")/../prelude"

# kernel NAME CODE [FLAG...]: NAME.o, a kernel for $GPU as Tensile writes one, with this code. `;` separates lines.
GPU=gfx90a
kernel() {
    local edits=(-e '/^KERNEL:/q' -e "s/_free_vgpr 8/_free_vgpr $((8 + ${#1}))/")
    [[ $GPU == @(gfx90a|gfx942) ]] || edits+=(-e /accum_offset/d)
    [[ $GPU == gfx9* ]] || edits+=(-e 's/wavefront_size: 64/wavefront_size: 32/')
    { sed "${edits[@]}" "$PROJECT/tests/suite/linker/kernel.s" && tr ';' '\n' <<<"$2"; } | sed "s/KERNEL/$1/g" |
        "$LLVM/clang" -target amdgcn-amd-amdhsa -mcpu="$GPU" -mcode-object-version=4 -x assembler -c - -o "$1.o" "${@:3}"
}

# body NUMBER: 6 kB of code with a loop, a call and Tensile's long branch. Equal numbers give equal code.
body() {
    echo "s_movk_i32 s4, $1; loop: s_sub_u32 s4, s4, 1; s_cbranch_scc0 loop; s_call_b64 s[10:11], function" \
        "; $(long_branch last); function: .rept 1500; s_nop 0; .endr; s_setpc_b64 s[10:11]; last: s_endpgm"
}

long_branch() {
    echo "s_getpc_b64 s[6:7]; s_add_i32 s8, $1, 4; s_add_u32 s6, s6, s8; s_addc_u32 s7, s7, 0; s_setpc_b64 s[6:7]"
}

# six_kernels: objects with three different bodies. The last is a duplicate, and the first has two.
OBJECTS=(a.o bb.o ccc.o dddd.o eeeee.o ffffff.o)
six_kernels() {
    local index bodies=(1 1 2 3 1 2)
    for index in "${!OBJECTS[@]}"; do kernel "${OBJECTS[index]%.o}" "$(body "${bodies[index]}")"; done
}

kernels() { python3 "$PROJECT/tests/cases/fold/kernels.py" "$@"; }

# smallest FILE OUT: the code object after `compress --smallest`. OUT.z is its bundle.
smallest() {
    fatlink compress --smallest --rocm 7.2 "$1" -o "$2.z" --quiet
    code_in "$2.z" >"$2"
}

code_in() { "$LLVM/clang-offload-bundler" --type=o --unbundle --targets="$DEVICE$GPU" --input="$1" --output=-; }

# is_folded BEFORE AFTER ENTRIES: each kernel has the descriptor and code that it had, at so many addresses in all.
is_folded() {
    local before after
    before=$(kernels "$1") after=$(kernels "$2")
    diff <(echo "$before") <(echo "$after") || fail "the kernels of $1 and $2 differ on $GPU"
    [[ $(kernels --entries "$2") == "$3" ]] || fail "$2 has $(kernels --entries "$2") entry points on $GPU, not $3"
    [[ -z $("$LLVM/llvm-readelf" --all "$2" 2>&1 >/dev/null) ]] || fail "llvm-readelf warns of $2"
}

# launches_alike RELEASE BEFORE AFTER: HIP launches the same kernels. Only their addresses may differ.
launches_alike() {
    local before after without_addresses='/^image/d; s/ entry=0x[0-9a-f]*//'
    before=$(hip_load "$1" $GPU "$2") after=$(hip_load "$1" $GPU "$3")
    [[ $before == *" code="* ]]
    diff <(sed "$without_addresses" <<<"$before") <(sed "$without_addresses" <<<"$after") || fail "HIP $1 on $GPU"
}

shares_names() { [[ $("$LLVM/llvm-readelf" -S "$1") =~ \ \.strtab\ +STRTAB\ +[0-9a-f]+\ [0-9a-f]+\ 000001\  ]]; }
