// Each result also says which of the fat binary's entries the driver chose.

__constant__ unsigned factors[4] = {3, 5, 7, 11};
// This makes each cubin large enough that dropping it frees whole pages of a linked file.
__device__ unsigned table[4096] = {1, 2, 3};

__device__ unsigned mix(unsigned value) { return (value * factors[value % 4]) ^ table[value % 4096]; }

__global__ void fill(unsigned *results) {
    results[threadIdx.x] = mix(threadIdx.x);
#ifdef __CUDA_ARCH__
    if (threadIdx.x == 0) results[0] = __CUDA_ARCH__;
#endif
#ifdef __CUDA_ARCH_SPECIFIC__
    if (threadIdx.x == 1) results[1] = __CUDA_ARCH_SPECIFIC__;
#endif
}

void launch_fill(unsigned *results, int count) { fill<<<1, count>>>(results); }
