# shellcheck shell=bash

CUDA=$REFERENCES/nvcc/nvidia/cu13
PATH=$CUDA/bin:$REFERENCES/cuda-tools/bin:$PATH
SOURCES=$PROJECT/tests/cuda-program
NVJPEG=$REFERENCES/nvjpeg/targets/x86_64-linux/lib/libnvjpeg_static.a
export LD_LIBRARY_PATH=$CUDA/lib LIBRARY_PATH=$CUDA/lib SOURCES NVJPEG

# gencode TARGET...: sets GENCODE to nvcc's flags for targets such as sm_80 and compute_90.
gencode() {
    local target
    GENCODE=()
    for target; do GENCODE+=(-gencode "arch=compute_${target#*_},code=$target"); done
}

# targets FILE: prints the target of each entry.
targets() {
    fatlink list --json "$1" | python3 -c 'import json, sys; print(*[row["target"] for row in json.load(sys.stdin)])'
}

# has_targets FILE TARGET...: in any order.
has_targets() {
    [[ $(targets "$1" | xargs -n1 | sort) == "$(printf '%s\n' "${@:2}" | sort)" ]] || fail "$1 has $(targets "$1")"
}

# checksums DIRECTORY [PATTERN]: prints the sorted checksums of the files whose names match, and deletes the directory.
checksums() {
    find "$1" -type f -name "${2-*}" -exec md5sum {} + | cut -c1-32 | sort
    rm -r "$1"
}

# dumped FILE [PATTERN]: prints the checksums of the cubins and PTX that cuobjdump extracts.
dumped() {
    local file directory
    file=$(realpath "$1") directory=$(mktemp -d -p "$WORK")
    (cd "$directory" && cuobjdump -all -xelf all -xptx all "$file" >/dev/null 2>&1) || fail "cuobjdump refuses $1"
    checksums "$directory" "${2-*}"
}

# same_code BEFORE AFTER [PATTERN]: cuobjdump finds in AFTER exactly the entries of BEFORE whose names match.
same_code() {
    local before after
    before=$(dumped "$1" "${3-*}") after=$(dumped "$2")
    [[ $before && $before == "$after" ]] || fail "$2 does not have the code ${3-} of $1"
}

# agrees_with_cuobjdump FILE: both tools extract the same cubins and PTX, and verify finds no problem.
agrees_with_cuobjdump() {
    local ours
    fatlink extract "$1" -o "$WORK/extracted" >/dev/null
    find "$WORK/extracted" -name '*.bin' -delete
    ours=$(checksums "$WORK/extracted")
    [[ $ours && $ours == "$(dumped "$1")" ]] || fail "fatlink and cuobjdump extract other code from $1"
    fatlink verify "$1" >/dev/null
}

# registered OUT COMMAND...: runs a program that uses the shared CUDA runtime, and writes each fat binary that it
# registers to OUT, as the driver would be given it.
registered() {
    [[ -e $WORK/recorder.so ]] || gcc -shared -fPIC "$PROJECT/tests/cases/cuda/recorder.c" -o "$WORK/recorder.so"
    LD_PRELOAD=$WORK/recorder.so "${@:2}" 3>"$1" >/dev/null
}

smaller() { (($(stat -c%s "$1") < $(stat -c%s "$2"))) || fail "$1 is not smaller than $2"; }
