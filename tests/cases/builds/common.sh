# shellcheck shell=bash
# What the cases of this folder share.
# shellcheck source=../prelude
. "$(dirname "${BASH_SOURCE[0]}")/../prelude"
unset COMPILER_PATH LD_PRELOAD ASAN_OPTIONS

# A ROCm with LLVM's tools, named by ROCM_PATH.
fake_rocm() {
    mkdir -p rocm/{bin,lib,include,llvm/bin}
    ln -s "$LLVM"/{ld.lld,clang-offload-bundler} rocm/llvm/bin/
    export ROCM_PATH=$WORK/rocm
}

# A directory `llvm/bin` with the real bundler, lld and the link ld.lld, as a toolchain has them.
own_toolchain() {
    mkdir -p llvm/bin
    cp -L "$LLVM"/{clang-offload-bundler,lld} llvm/bin/
    ln -s lld llvm/bin/ld.lld
    ln -s "$LLVM/../lib" llvm/lib
}

# assembled_kernel NAME: NAME.o, which fatlink links itself.
assembled_kernel() {
    sed "s/KERNEL/$1/g" "$PROJECT/tests/suite/linker/kernel.s" |
        "$LLVM/clang" -target amdgcn-amd-amdhsa -mcpu=gfx90a -mcode-object-version=4 -x assembler -c - -o "$1.o"
}

# reaches COMMAND...: the command asks a bundler for its version, and fatlink answers.
reaches() { says "(fatlink " "$@"; }

# is WANTED FOUND
is() { [[ $1 == "$2" ]] || fail "expected '$1', found '$2'"; }
