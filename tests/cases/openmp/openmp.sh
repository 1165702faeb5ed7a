# shellcheck shell=bash
# Builds OpenMP programs for two GPUs and for the host's own CPU, which is the device that runs them here.
export LD_LIBRARY_PATH=$LLVM/../lib OMP_TARGET_OFFLOAD=mandatory

# openmp ARG...: clang with those targets.
openmp() {
    local gpus=-Xopenmp-target=amdgcn-amd-amdhsa
    "$LLVM/clang" -fopenmp -fopenmp-targets=amdgcn-amd-amdhsa,x86_64-pc-linux-gnu -nogpuinc -nogpulib -O1 -fPIC \
        $gpus --offload-arch=gfx90a $gpus --offload-arch=gfx1100 -Qunused-arguments "$@"
}

# openmp_object NAME FLAG...: NAME.o, whose function NAME(1) gives 42 on a device and 0 on the host.
openmp_object() {
    cat >"$1.c" <<C
#pragma omp begin declare variant match(device = {kind(nohost)})
static int is_device(void) { return 1; }
#pragma omp end declare variant
static int is_device(void) { return 0; }
int $1(int x) {
#pragma omp target map(tofrom : x)
    { static const int table[20000] = {1, 42}; x = table[x] * is_device(); }
    return x;
}
C
    openmp -c "$1.c" "${@:2}"
}

# openmp_link ARG...: links through clang-linker-wrapper. Debian has no device library, so a stub stands in for it.
openmp_link() {
    [[ -e stub.bc ]] || "$LLVM/clang" --target=amdgcn-amd-amdhsa -nogpulib -O1 -flto -c -xc - -o stub.bc <<'C'
int __kmpc_target_init(void *kernel, void *launch) { return -1; }
void __kmpc_target_deinit(void) {}
int __kmpc_get_hardware_thread_id_in_block(void) { return 0; }
C
    openmp -Xoffload-linker-amdgcn-amd-amdhsa stub.bc "$@"
}

# main_object FUNCTION...: main.o, which prints what each of them gives.
main_object() {
    {
        echo 'int printf(const char *, ...); int main(void) {'
        for function; do echo "int $function(int); printf(\"%d \", $function(1));"; done
        echo '}'
    } | gcc -c -xc - -o main.o
}

# gpus_of FILE: the GPU of each image, as LLVM reads them.
gpus_of() { "$LLVM/llvm-objdump" --offloading "$1" | awk '$1 == "arch" && $2 ~ /gfx/ { printf "%s ", $2 }'; }

# has_gpus FILE LIST: both LLVM and fatlink find these, and fatlink no fault.
has_gpus() {
    [[ $(gpus_of "$1") == "$2" ]] || fail "LLVM finds '$(gpus_of "$1")' in $1, not '$2'"
    [[ $(fatlink list --json "$1" | grep -oP '"target": ?"\Kgfx\w+' | tr '\n' ' ') == "$2" ]] || fail "list $1"
    says 'no errors' fatlink verify "$1"
}
