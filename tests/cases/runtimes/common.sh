# shellcheck shell=bash
# Helpers for `inputs.sh` and `hip.table`. HIP_6 and HIP_7 name the runtimes' libraries.
. "$(dirname "$0")/../prelude"
OUT=out

ours() { fatlink bundler "$@"; }
llvm15() { /usr/lib/llvm-15/bin/clang-offload-bundler "$@"; }
llvm19() { /usr/lib/llvm-19/bin/clang-offload-bundler "$@"; }
llvm22() { "$LLVM/clang-offload-bundler" "$@"; }

# bundle BUNDLER GPU,... FLAG...: bundles GPU.co for each as OUT, the way Tensile does.
bundle() {
    local gpu targets=$HOST inputs=(--input=/dev/null)
    for gpu in ${2//,/ }; do
        targets+=,$DEVICE$gpu
        inputs+=("--input=$gpu.co")
    done
    "$1" --type=o --bundle-align=4096 --targets="$targets" "${inputs[@]}" --output="$OUT" "${@:3}"
}

# compile_kernels CLANG_VERSION NAME OUT FLAG...: without -cuid, a hash of the command line would be in the code.
compile_kernels() {
    "${UNDER[@]}" "/usr/lib/llvm-$1/bin/clang++" -x hip -O1 -fPIC -nogpuinc -nogpulib -fhip-new-launch-api -I. -cuid="$2" \
        -mcode-object-version=5 --offload-arch=gfx90a --offload-arch=gfx1030 -DNAME="$2" \
        -c "$PROJECT/tests/cases/runtimes/kernels.hip" -o "$3" "${@:4}"
}

# link LINKER INPUT...: links the shared library OUT.
link() { "${UNDER[@]}" /usr/lib/llvm-19/bin/clang++ -shared -nostdlib++ -fuse-ld="$1" "${@:2}" -o "$OUT"; }

# under_fatlink COMMAND...: `compile_kernels` or `link`, as a step of a build that fatlink runs.
UNDER=()
under_fatlink() {
    local UNDER=("$FATLINK" run --)
    "$@"
}

# through_archive FILE PACK_FLAGS UNPACK_FLAG...
through_archive() {
    mkdir tree
    cp "$1" tree
    fatlink pack tree -o tree.fatlink ${2:+"$2"}
    fatlink unpack tree.fatlink -o unpacked "${@:3}"
    mv "unpacked/$1" out
}

# in_tensile_directory FILE COMMAND...: runs fatlink on a copy of the file that lies beside a catalogue.
in_tensile_directory() {
    mkdir library
    printf '\x80' >library/TensileLibrary_lazy_gfx90a.dat
    cp "$1" library/Kernels.so-000-gfx90a.hsaco
    fatlink "${@:2}" library
    mv library/Kernels.so-000-gfx90a.hsaco out
}

# damage_noise: changes one byte of the noise in `out`, which zstd stored as it was.
damage_noise() { LC_ALL=C sed -i '0,/damage me/s//Damage me/' out; }

# has_one_frame: AMD's packaging tools read no further than the first zstd frame of `out`.
has_one_frame() {
    tail -c +25 out >frames.zst
    [[ $(zstd -lv frames.zst) == *$'Zstandard Frames: 1\n'* ]]
}

# has_local_function: the code object in `out` still names the function that only its kernel calls.
has_local_function() {
    fatlink extract out -o extracted
    [[ $("$LLVM/llvm-nm" extracted/*) == *" t helper"* ]]
}

# registering GPU,... FLAG...: OUT, a library of registered.hip.
registering() {
    /usr/lib/llvm-19/bin/clang++ -x hip -O1 -fPIC -nogpuinc -nogpulib -fhip-new-launch-api -cuid=registered \
        -mcode-object-version=5 "--offload-arch=$1" -c "$PROJECT/tests/cases/runtimes/registered.hip" "${@:2}"
    link bfd registered.o
}

# calling IR: gfx90a.co, whose kernel calls the function `helper` that the IR declares or defines.
calling() {
    "$LLVM/llc" -mtriple=amdgcn-amd-amdhsa -mcpu=gfx90a -filetype=obj -o calling.o <<IR
$1
define amdgpu_kernel void @kernel() { call void @helper() ret void }
!llvm.module.flags = !{!0}
!0 = !{i32 1, !"amdhsa_code_object_version", i32 500}
IR
    "$LLVM/ld.lld" -shared calling.o -o gfx90a.co
}

# registering_bundle BUNDLE: OUT, a library that registers this bundle in place of its own.
registering_bundle() {
    registering gfx90a --cuda-host-only -Xclang -fcuda-include-gpubinary -Xclang "$1"
}

# registering_nothing: OUT, a library whose bundle is undefined, as it is in an object built with -fgpu-rdc. The handle
# is hidden, so the link would fail without a definition.
registering_nothing() {
    registering gfx90a -fgpu-rdc --cuda-host-only 2>/dev/null || true
    "$LLVM/llvm-nm" -uj registered.o | sed -n 's/^__hip_gpubin_handle.*/void *&;/p' | gcc -xc -fPIC -c - -o handle.o
    link bfd registered.o handle.o
}
