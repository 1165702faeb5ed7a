# shellcheck shell=bash
# What the stock tools make, for `hip.table`. It starts with the generated kernel objects in kernels/GPU.

for gpu in gfx90a gfx1030; do
    "$LLVM/ld.lld" -shared "kernels/$gpu"/*.o -o "$gpu.co"
done

# Code object v6, each with a local function.
for gpu in gfx9-generic gfx11-generic gfx942 gfx1250; do
    "$LLVM/llc" -mtriple=amdgcn-amd-amdhsa -mcpu="$gpu" -filetype=obj -o "$gpu.o" <<'IR'
@table = protected addrspace(1) global { i32, [4000 x i32] } { i32 1, [4000 x i32] zeroinitializer }
define internal void @helper() noinline { store volatile i32 2, ptr addrspace(1) @table ret void }
define amdgpu_kernel void @kernel() { call void @helper() ret void }
!llvm.module.flags = !{!0}
!0 = !{i32 1, !"amdhsa_code_object_version", i32 600}
IR
    "$LLVM/ld.lld" -shared "$gpu.o" -o "$gpu.co"
done

OUT=plain.bundle bundle llvm22 gfx90a,gfx1030
OUT=format-2.bundle bundle llvm19 gfx90a,gfx1030 --compress
OUT=format-3.bundle bundle llvm22 gfx90a,gfx1030 --compress
OUT=tight-format-3.bundle bundle llvm22 gfx90a,gfx1030 --compress --compression-level=22
OUT=generic.bundle bundle llvm22 gfx11-generic,gfx90a
OUT=short-host.bundle HOST=host-x86_64-unknown-linux bundle llvm15 gfx90a
# No bundler of today writes the oldest kind.
OUT=hcc.bundle DEVICE=hip-amdgcn-amd-amdhsa-- bundle llvm22 gfx90a
LC_ALL=C sed -i 's/hip-amdgcn/hcc-amdgcn/' hcc.bundle
OUT=tensilelite.bundle DEVICE=hipv4-amdgcn-amd-amdhsa-unknown- bundle llvm19 gfx90a --compress

compile_kernels 19 one one.o
compile_kernels 19 two two.o
compile_kernels 22 one clang-22.o
compile_kernels 22 one format-3.o --offload-compress --offload-compression-level=22
llvm-objcopy-19 --dump-section .hip_fatbin=compiled.bundle one.o /dev/null
llvm19 --type=o --unbundle --targets="${DEVICE}gfx90a" --input=compiled.bundle --output=compiled.co
echo 'int hipGetFuncBySymbol(); int call(void) { return hipGetFuncBySymbol(); }' | gcc -xc -fPIC -c - -o needs-6.2.o

# A plugin names no runtime, so that each one can open it.
for linker in bfd gold lld mold; do
    OUT="plugin-$linker.so" link "$linker" one.o two.o
done
OUT=rocm-6.so link bfd one.o two.o "$HIP_6"
OUT=rocm-6.2.so link bfd one.o two.o needs-6.2.o "$HIP_6"
OUT=rocm-7.so link bfd one.o two.o "$HIP_7"
OUT=mixed.so link bfd format-3.o two.o
OUT=unmixed.so link bfd clang-22.o two.o
OUT=format-3.so link bfd format-3.o "$HIP_6"
OUT=one.so link bfd one.o
OUT=clang-22.so link bfd clang-22.o

OUT=registered.so registering gfx90a,gfx1030
OUT=xnack.so registering gfx90a:xnack+
OUT=sramecc.so registering gfx906:sramecc-
OUT=one-gpu.so registering gfx90a
cp registered.o one-gpu.o
(mkdir calling && cd calling && calling 'define void @helper() { ret void }' && mv gfx90a.co ../calling.co)
rm -r calling
