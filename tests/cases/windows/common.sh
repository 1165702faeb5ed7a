# shellcheck shell=bash
# The cases here run fatlink.exe in the Wine prefix that scripts/test-windows makes. `fatlink` stays the Linux binary.
export WINEDEBUG=-all LC_ALL=C.UTF-8
EXE=${WINEPREFIX:?run scripts/test-windows}/drive_c/fatlink/fatlink.exe
WINE=/usr/lib/wine/wine64
# This folder, as Windows names it.
export HERE=Z:${WORK//\//\\}

wine() { "$WINE" "$@"; }
windows() { wine "$EXE" "$@"; }

# program NAME OUT: builds NAME.c of this folder.
program() {
    mkdir -p "$(dirname "$2")"
    x86_64-w64-mingw32-gcc -municode "$PROJECT/tests/cases/windows/$1.c" -o "$2"
}

# bundle RUNNER INPUT OUTPUT [OPTION...]: a bundle of one device entry, by `fatlink` or `windows`.
bundle() { "$1" bundler -type=bc "-targets=${DEVICE}gfx90a" "-input=$2" "-output=$3" "${@:4}"; }

# assembled_kernel OUT NAME: a gfx90a kernel as Tensile makes one, which the native linker takes.
assembled_kernel() {
    sed "s/KERNEL/$2/g" "$PROJECT/tests/suite/linker/kernel.s" |
        "$LLVM/clang" -target amdgcn-amd-amdhsa -mcpu=gfx90a -mcode-object-version=4 -c -x assembler - -o "$1"
}

# eventually COMMAND...: it succeeds within a minute.
eventually() {
    local tries
    for ((tries = 0; tries < 600; tries++)); do
        "$@" && return
        sleep 0.1
    done
    fail "waited in vain for: $*"
}

nothing_is_left() { [[ -z $(find . -name '.fatlink*') ]] || fail "left behind: $(find . -name '.fatlink*')"; }
