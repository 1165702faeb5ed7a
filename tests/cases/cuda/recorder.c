// Takes the place of the CUDA runtime's registration, and writes each registered fat binary to descriptor 3.
#include <stdint.h>
#include <stdlib.h>
#include <unistd.h>

struct wrapper {
    uint32_t magic, version;
    const uint64_t *fat_binary;
    // In version 2, this lists the relocatable fat binaries that were linked.
    const uint64_t **inputs;
};

static void record(const uint64_t *fat_binary) {
    if ((uint32_t)fat_binary[0] != 0xba55ed50 || write(3, fat_binary, 16 + fat_binary[1]) < 0) abort();
}

void *__cudaRegisterFatBinary(struct wrapper *wrapper) {
    record(wrapper->fat_binary);
    for (int i = 0; wrapper->version == 2 && wrapper->inputs[i]; i++) record(wrapper->inputs[i]);
    return wrapper;
}

void __cudaRegisterFatBinaryEnd() {}
void __cudaUnregisterFatBinary() {}
void __cudaRegisterFunction() {}
void __cudaRegisterVar() {}
// The program's first call comes after all registration.
void cudaMalloc() { _exit(0); }
