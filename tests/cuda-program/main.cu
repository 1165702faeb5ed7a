// Prints what two kernels compute, or exits with 1 and CUDA's error.
#include <cstdio>

void launch_fill(unsigned *results, int count);
#ifdef __CUDACC_RDC__
__device__ unsigned mix(unsigned value);
#else
static __device__ unsigned mix(unsigned value) { return value * 31; }
#endif

__global__ void scramble(unsigned *results) {
    if (threadIdx.x > 1) results[threadIdx.x] += mix(results[threadIdx.x]);
}

int main() {
    const int count = 32;
    unsigned results[count] = {}, *on_gpu = nullptr;
    cudaError_t error = cudaMalloc(&on_gpu, sizeof results);
    if (!error) launch_fill(on_gpu, count), error = cudaGetLastError();
    if (!error) scramble<<<1, count>>>(on_gpu), error = cudaGetLastError();
    if (!error) error = cudaMemcpy(results, on_gpu, sizeof results, cudaMemcpyDeviceToHost);
    if (error) return puts(cudaGetErrorName(error)), 1;
    for (unsigned result : results) printf("%u\n", result);
}
