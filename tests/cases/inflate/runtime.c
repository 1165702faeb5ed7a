// Stands in for the SYCL runtime. It prints a hash of the images that it is handed, and any page with too many rights.
#include <stdint.h>
#include <stdio.h>
#include <string.h>

struct record {
    uint64_t header, strings[3], manifest[2];
    const unsigned char *start, *end;
    uint64_t others[4];
};

struct descriptor {
    uint16_t version, count;
    const struct record *records;
};

uint64_t hash_of(const struct descriptor *descriptor) {
    uint64_t hash = 1;
    for (const struct record *image = descriptor->records; image < descriptor->records + descriptor->count; image++)
        for (const unsigned char *byte = image->start; byte < image->end; byte++) hash = hash * 1000003 + *byte;
    return hash;
}

void __sycl_register_lib(const struct descriptor *descriptor) {
    uintptr_t first = (uintptr_t)descriptor->records[0].start;
    uintptr_t last = (uintptr_t)descriptor->records[descriptor->count - 1].end, start, end;
    char rights[5];
    FILE *maps = fopen("/proc/self/maps", "r");
    while (fscanf(maps, "%lx-%lx %4s%*[^\n]", &start, &end, rights) == 3)
        if (strstr(rights, "wx") || (rights[1] == 'w' && start < last && first < end)) printf("a page is %s\n", rights);
    fclose(maps);
    printf("%d images, hash %016lx\n", descriptor->count, hash_of(descriptor));
    fflush(stdout);
}
