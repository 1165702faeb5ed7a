// Tells from a program's ELF headers what LD_PRELOAD would do to it.

#include "preload.h"

// The kernel's own limit on scripts that are the interpreters of scripts.
enum { MAX_INTERPRETERS = 4 };

// A program with more code is not short-lived, and may be one that makes its own system calls, as Go's do.
enum { MAX_SIMPLE_PROGRAM_SIZE = 512 << 10 };

// Linkers merge a string into any other that ends with it, so these are matched as suffixes.
#define SUFFIX(text) {text, sizeof text - 1}
static const struct {
    char text[15];
    unsigned char size;
} LAUNCHING_IMPORTS[] = {
    SUFFIX("execl"),   SUFFIX("execle"),  SUFFIX("execlp"),  SUFFIX("execv"),   SUFFIX("execve"),
    SUFFIX("execvp"),  SUFFIX("execvpe"), SUFFIX("execveat"), SUFFIX("spawn"),  SUFFIX("spawnp"),
    SUFFIX("system"),  SUFFIX("popen"),   SUFFIX("wordexp"), SUFFIX("fork"),    SUFFIX("clone"),
    SUFFIX("syscall"), SUFFIX("dlopen"),  SUFFIX("dlmopen"), SUFFIX("dlsym"),   SUFFIX("dlvsym"),
};

// The libraries of the core utilities. They start no program unless one of the imports above asks for it.
#define PASSIVE_LIBRARIES "libc.so\0libc.musl-\0libm.so\0libacl.so\0libattr.so\0libselinux.so\0libpcre2-8.so\0"

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

static bool has_launching_import(const char *strings, size_t size) {
    for (size_t end = 0; end <= size; end++) {
        if (strings[end]) continue;
        for (size_t index = 0; index < sizeof LAUNCHING_IMPORTS / sizeof *LAUNCHING_IMPORTS; index++) {
            size_t suffix = LAUNCHING_IMPORTS[index].size;
            if (suffix <= end && after(strings + end - suffix, LAUNCHING_IMPORTS[index].text)) return true;
        }
    }
    return false;
}

// Reads from the address at which the program would be loaded into `launch->strings`, and returns the number of bytes.
static size_t read_strings(struct launch *launch, struct reader file, size_t address, size_t size) {
    const ElfW(Phdr) *segment = (const void *)(launch->header.text + launch->header.elf.e_phoff);
    long count = 0;
    for (int left = launch->header.elf.e_phnum; left && !count; left--, segment++)
        if (segment->p_type == PT_LOAD && address - segment->p_vaddr < segment->p_filesz)
            count = fatlink_read(file, launch->strings, size, address - segment->p_vaddr + segment->p_offset);
    if (count < 0) count = 0;
    launch->strings[count] = 0;
    return count;
}

// Returns the first entry of the dynamic section with this tag, from `entry` on.
static const ElfW(Dyn) *find_tag(const ElfW(Dyn) *entry, long tag) {
    for (; entry->d_tag != DT_NULL; entry++)
        if (entry->d_tag == tag) return entry;
    return NULL;
}

static enum loading loading_by_imports(struct launch *launch, struct reader file, bool may_be_simple) {
    const ElfW(Dyn) *table = find_tag(launch->dynamic, DT_STRTAB), *table_size = find_tag(launch->dynamic, DT_STRSZ);
    const ElfW(Dyn) *needed = find_tag(launch->dynamic, DT_NEEDED);
    if (!table || !table_size || !needed) return LOADS_LIBRARY;
    size_t size = table_size->d_un.d_val;
    if (may_be_simple && size <= MAX_STRING_TABLE && read_strings(launch, file, table->d_un.d_ptr, size) == size) {
        const ElfW(Dyn) *other = needed;
        while (other && other->d_un.d_val < size && starts_with_one_of(launch->strings + other->d_un.d_val, PASSIVE_LIBRARIES))
            other = find_tag(other + 1, DT_NEEDED);
        if (!other) return has_launching_import(launch->strings, size) ? LOADS_LIBRARY : STARTS_NOTHING;
    }
    read_strings(launch, file, table->d_un.d_ptr + needed->d_un.d_val, 32);
    return starts_with_one_of(launch->strings, "libasan.so\0libclang_rt.asan\0") ? NEEDS_ASAN_FIRST : LOADS_LIBRARY;
}

static enum loading loading_of_elf(struct launch *launch, struct reader file, size_t header_size) {
    const ElfW(Ehdr) *elf = &launch->header.elf;
    if (elf->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] || elf->e_machine != __ehdr_start.e_machine) return FOREIGN;
    if (header_size < sizeof *elf || elf->e_phoff > header_size || elf->e_phoff % sizeof(size_t) ||
        elf->e_phnum * sizeof(ElfW(Phdr)) > header_size - elf->e_phoff)
        return LOADS_LIBRARY;

    const ElfW(Phdr) *segment = (const void *)(launch->header.text + elf->e_phoff);
    bool has_loader = false, is_small = launch->status.st_size <= MAX_SIMPLE_PROGRAM_SIZE;
    long bytes = 0;
    for (int left = elf->e_phnum; left; left--, segment++) {
        has_loader |= segment->p_type == PT_INTERP;
        if (segment->p_type != PT_DYNAMIC) continue;
        size_t room = sizeof launch->dynamic - sizeof *launch->dynamic;
        is_small &= segment->p_filesz <= room;
        bytes = fatlink_read(file, launch->dynamic, segment->p_filesz < room ? segment->p_filesz : room, segment->p_offset);
    }
    launch->dynamic[bytes > 0 ? bytes / sizeof *launch->dynamic : 0].d_tag = DT_NULL;
    // The loader itself can be run as a program.
    if (!has_loader) return find_tag(launch->dynamic, DT_SONAME) ? LOADS_LIBRARY : STATIC;
    enum loading loading = loading_by_imports(launch, file, is_small);
    return loading != STARTS_NOTHING && launch->status.st_mode & (S_ISUID | S_ISGID) ? SET_ID : loading;
}

// A file that cannot be read counts as an ordinary program.
enum loading fatlink_loading(struct launch *launch) {
    // QEMU hands its environment to a program for another machine.
    if (after(file_name(launch->resolved), "qemu-")) return FOREIGN;
    const char *path = launch->path;
    for (int interpreters = 0; interpreters <= MAX_INTERPRETERS; interpreters++) {
        const file_status *status = &launch->status;
        struct known_program *known = launch->known + status->st_ino % (sizeof launch->known / sizeof *launch->known);
        uint64_t changed = status->st_ctim.tv_sec * UINT64_C(1000000000) + status->st_ctim.tv_nsec;
        if (known->inode == status->st_ino && known->device == status->st_dev && known->changed == changed &&
            known->size == (uint64_t)status->st_size)
            return known->loading;

        struct reader file = fatlink_open(launch, path);
        char *text = launch->header.text;
        long size = fatlink_read(file, text, MAX_HEADER_BYTES - 1, 0);
        text[size > 0 ? size : 0] = 0;
        bool is_elf = size >= (long)sizeof(Elf32_Ehdr) && after(text, ELFMAG);
        enum loading loading = is_elf ? loading_of_elf(launch, file, size) : LOADS_LIBRARY;
        fatlink_close(file);
        if (is_elf) *known = (struct known_program){status->st_dev, status->st_ino, status->st_size, changed, loading};

        const char *line = after(text, "#!");
        if (!line) return loading;
        while (*line == ' ' || *line == '\t') line++;
        char *end = launch->link_target;
        while ((unsigned char)*line > ' ') *end++ = *line++;
        *end = 0;
        path = launch->link_target;
        if (!fatlink_is_executable(launch, path)) break;
    }
    return LOADS_LIBRARY;
}
