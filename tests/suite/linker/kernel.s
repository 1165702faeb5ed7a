.text
.protected KERNEL
.globl KERNEL
.p2align 8
.type KERNEL,@function

.section .rodata,#alloc
.p2align 6
.amdhsa_kernel KERNEL
  .amdhsa_user_sgpr_kernarg_segment_ptr 1
  .amdhsa_next_free_vgpr 8
  .amdhsa_next_free_sgpr 16
  .amdhsa_accum_offset 8
.end_amdhsa_kernel

.amdgpu_metadata
amdhsa.version: [1, 1]
amdhsa.kernels:
  - .name: KERNEL
    .symbol: KERNEL.kd
    .kernarg_segment_size: 8
    .kernarg_segment_align: 8
    .group_segment_fixed_size: 0
    .private_segment_fixed_size: 0
    .max_flat_workgroup_size: 256
    .wavefront_size: 64
    .sgpr_count: 16
    .vgpr_count: 8
.end_amdgpu_metadata

.text
.set vgprValuA, 4
.set sgprLoopCounter, 9
.set sgprFreed, UNDEF
KERNEL:
  s_mov_b32 s[sgprLoopCounter], 16
LoopBegin:
  v_add_u32 v[vgprValuA], 1, v[vgprValuA]
  s_sub_u32 s[sgprLoopCounter], s[sgprLoopCounter], 1
  s_cbranch_scc0 LoopBegin
  s_endpgm
