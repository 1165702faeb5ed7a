/* Stands in for libamdhip64 and libsycl, on a machine with no GPU.
 *
 * Each bundle or image that a program registers becomes a numbered file in $STAND_IN_OUTPUT. If $STAND_IN_ID is set,
 * the file holds what ROCm's comgr finds for that entry ID, given the program's own pointer. */
#include <dlfcn.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define REQUIRE(condition) ((condition) ? (void)0 : (fprintf(stderr, "stand-in: not %s\n", #condition), exit(70)))

static void record(const void *bytes, size_t size) {
    static int count;
    char path[4096];
    if (!getenv("STAND_IN_OUTPUT")) return;
    snprintf(path, sizeof path, "%s/%06d", getenv("STAND_IN_OUTPUT"), count++);
    FILE *file = fopen(path, "wb");
    REQUIRE(file && fwrite(bytes, 1, size, file) == size && fclose(file) == 0);
}

static uint64_t number(const char *at, size_t width) {
    uint64_t value = 0;
    memcpy(&value, at, width);
    return value;
}

static uint64_t size_of_bundle(const char *bundle) {
    if (memcmp(bundle, "CCOB", 4) == 0) return number(bundle + 8, number(bundle + 4, 2) == 3 ? 8 : 4);
    REQUIRE(memcmp(bundle, "__CLANG_OFFLOAD_BUNDLE__", 24) == 0);
    const char *row = bundle + 32;
    uint64_t size = 32;
    for (uint64_t left = number(bundle + 24, 8); left > 0; left--, row += 24 + number(row + 16, 8)) {
        uint64_t end = number(row, 8) + number(row + 8, 8);
        size = end > size ? end : size;
    }
    return size;
}

/* Every argument of these functions is an integer, a handle or a pointer. The constants are from amd_comgr.h. */
#define COMGR(name, ...) REQUIRE(((int (*)())dlsym(comgr, "amd_comgr_" name))(__VA_ARGS__) == 0)
enum { EXECUTABLE = 0x8, OBJECT_BUNDLE = 0x14, UNBUNDLE = 0x12 };

static void record_entry(const char *bundle, const char *id) {
    void *comgr = dlopen(getenv("STAND_IN_COMGR"), RTLD_NOW);
    uint64_t data, sources, results, action, code;
    size_t size;
    REQUIRE(comgr);
    COMGR("create_data", OBJECT_BUNDLE, &data);
    COMGR("set_data", data, size_of_bundle(bundle), bundle);
    COMGR("set_data_name", data, "bundle");
    COMGR("create_data_set", &sources);
    COMGR("create_data_set", &results);
    COMGR("data_set_add", sources, data);
    COMGR("create_action_info", &action);
    COMGR("action_info_set_bundle_entry_ids", action, &id, (size_t)1);
    COMGR("do_action", UNBUNDLE, action, sources, results);
    COMGR("action_data_get_data", results, EXECUTABLE, (size_t)0, &code);
    COMGR("get_data", code, &size, NULL);
    char *bytes = malloc(size + 1);
    if (size > 0) COMGR("get_data", code, &size, bytes);
    record(bytes, size);
    free(bytes);
}

struct wrapper {
    uint32_t magic, version;
    const char *bundle;
};

void *__hipRegisterFatBinary(struct wrapper *wrapper) {
    REQUIRE(wrapper->magic == 0x48495046 && wrapper->version == 1);
    if (getenv("STAND_IN_ID")) record_entry(wrapper->bundle, getenv("STAND_IN_ID"));
    else record(wrapper->bundle, size_of_bundle(wrapper->bundle));
    return wrapper;
}

struct descriptor {
    uint16_t version, count;
    const char *records;
};

/* Writes two files for each image: its format, then its bytes. */
void __sycl_register_lib(const struct descriptor *descriptor) {
    const char *image = descriptor->records;
    for (int index = 0; index < descriptor->count; index++) {
        int is_old = number(image, 2) == 2;
        const char *const *bounds = (const char *const *)(image + (is_old ? 48 : 32));
        record(image + 3, 1);
        record(bounds[0], bounds[1] - bounds[0]);
        image += is_old ? 96 : 80;
    }
}
