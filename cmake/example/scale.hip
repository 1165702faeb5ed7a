#include <hip/hip_runtime.h>

#include <cstdio>

__global__ void scale(float *values, float factor) { values[threadIdx.x] *= factor; }

int main() {
    float *values = nullptr;
    if (hipMalloc(&values, 64 * sizeof(float)) != hipSuccess) {
        std::puts("no GPU");
        return 0;
    }
    scale<<<1, 64>>>(values, 2.0f);
    return hipDeviceSynchronize() == hipSuccess ? 0 : 1;
}
