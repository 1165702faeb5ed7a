# shellcheck shell=bash
# What each recipe starts from: fatlink on PATH, and a libkernels.so for ROCm 6 with code for two GPUs.
mkdir bin
ln -s "$FATLINK" bin/fatlink
PATH=$WORK/bin:$PATH
stand_in_runtime 6
hip_object kernels -fPIC -gdwarf-4
gcc -shared -Wl,--build-id,-soname,libkernels.so kernels.o -L. -lamdhip64 -o libkernels.so

block() { "$PROJECT/tests/cases/packaging/block.sh" "$1"; }

# tensile_library DIRECTORY GPU...
tensile_library() {
    local gpu
    mkdir -p "$1"
    for gpu in "${@:2}"; do
        code_object "$gpu" "$1/TensileLibrary_SS_$gpu.co"
        echo catalogue >"$1/TensileLibrary_lazy_$gpu.dat"
    done
}

# is_compressed FILE: it loads, and hands the runtime a compressed bundle.
is_compressed() { says "registered CCOB" env LD_LIBRARY_PATH="$WORK" LD_PRELOAD="$WORK/$1" true; }
