// Kernels and each kind of variable that a runtime must find. HIP's headers would take seconds to compile.
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
#define DEVICE __attribute__((device))
#define KERNEL __attribute__((global)) void

namespace NAME {
DEVICE int table[8000] = {1, 2, 3};
DEVICE int zeros[100];
DEVICE int *pointer = &table[2];
__attribute__((constant)) int factor = 5;
// Readers cut a compressed bundle where they find its first four letters again, and noise stays as it is in zstd.
DEVICE const unsigned char noise[] = {
#include "noise.h"
};

static DEVICE __attribute__((noinline)) int helper(int index) { return table[index] * factor + noise[index]; }

KERNEL look_up(int *value) { *value = helper(*value) + *pointer + zeros[*value]; }

KERNEL share(int *value) {
  __attribute__((shared)) volatile int shared[64];
  shared[*value] = 1;
  *value = shared[value[1]];
}
}
