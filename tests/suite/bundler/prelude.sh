# shellcheck shell=bash disable=SC2034
# Precedes every case. $BUNDLER and $READER are the tools under test.
set -eu -o pipefail
G=hipv4-amdgcn-amd-amdhsa--
H=host-x86_64-unknown-linux-gnu
LLVM=/usr/lib/llvm-22/bin
THREE=-targets=$H,${G}gfx906,${G}gfx90a

bundler() { "$BUNDLER" "$@"; }
reader() { "$READER" "$@"; }

# three TYPE HOST_FILE OUTPUT [OPTION...]: a bundle of the host file, a and b.
three() { bundler -type="$1" "$THREE" -input="$2" -input=a -input=b -output="$3" "${@:4}"; }

# fails TEXT COMMAND...: exit 1, with TEXT in the message, and no file named out.
fails() {
    local status=0
    "${@:2}" 2>message || status=$?
    [[ $status == 1 && ! -e out ]] && grep -qF -- "$1" message && return
    echo "exit $status from ${*:2}: $(cat message)" >&2
    return 1
}

# patch FILE OFFSET BYTES: overwrites with printf escapes.
patch() { printf %b "$3" | dd of="$1" bs=1 seek="$2" conv=notrunc status=none; }
