// The host registers every symbol here. WITHOUT_KERNEL or WITHOUT_VARIABLE leaves one out of all code but gfx90a's.
struct dim3 { unsigned x, y, z; };
extern "C" int hipLaunchKernel(const void *, dim3, dim3, void **, __SIZE_TYPE__, void *);
#if defined(__HIP_DEVICE_COMPILE__) && !defined(__gfx90a__)
#define OTHER_GPU 1
#endif

__attribute__((device)) int common_table[4] = {1};
__attribute__((global)) void common(int *value) { *value = common_table[*value]; }
#if !(OTHER_GPU && WITHOUT_KERNEL)
__attribute__((global)) void matrix(int *value) { *value = 2; }
#endif
#if !(OTHER_GPU && WITHOUT_VARIABLE)
__attribute__((device)) int matrix_table[4] = {2};
#endif
