# shellcheck shell=bash
# shellcheck source=tests/cases/prelude
source "$(dirname "${BASH_SOURCE[0]}")/../prelude"

# compile SOURCE OUT GPU,... FLAG...: a HIP object.
compile() {
    "$LLVM/clang++" -x hip -nogpuinc -nogpulib -fhip-new-launch-api -fPIC -O1 "--offload-arch=$3" -c "$1" -o "$2" "${@:4}"
}

# source_with NAME TEXT: NAME.hip, in which KERNEL marks a kernel.
source_with() {
    printf '%s\n' 'struct dim3 { unsigned x, y, z; };' '#define KERNEL __attribute__((global)) void' \
        'extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);' "$2" >"$1.hip"
}

# library_for OUT GPU,...: a library with one kernel.
library_for() {
    source_with one 'KERNEL one(int *p) { *p = 1; }'
    compile one.hip one.o "$2"
    mkdir -p "$(dirname "$1")"
    gcc -shared one.o -o "$1"
}

# is_clean ARGUMENT...: verify passes without a warning.
is_clean() {
    local output
    output=$(fatlink verify -q "$@" 2>&1) || fail "verify $*: $output"
    [[ -z $output ]] || fail "verify $*: $output"
}

# json_has PYTHON COMMAND...: the assertion holds for the command's JSON, which is called `report`.
json_has() {
    { "${@:2}" --json 2>/dev/null || true; } | python3 -c "import json, sys; report = json.load(sys.stdin); assert $1, report"
}
