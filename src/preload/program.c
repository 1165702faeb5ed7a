// Tells what a program is before it is started: by its names, and by its ELF headers.

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <link.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

// The kernel's own limits on symbolic links in a path, and on scripts that are the interpreters of scripts.
enum { MAX_LINKS = 40, MAX_INTERPRETERS = 4 };

extern const ElfW(Ehdr) __ehdr_start __attribute__((visibility("hidden")));

bool fatlink_can(const char *path, int mode) { return syscall(SYS_faccessat, AT_FDCWD, path, mode) == 0; }

static const char *file_name(const char *path) {
    for (const char *letter = path; *letter; letter++)
        if (*letter == '/') path = letter + 1;
    return path;
}

// Whether `name` is `tool`, perhaps after a target triple and before a version: aarch64-linux-gnu-ld, ld.lld-22.
static bool is_named(const char *name, const char *tool) {
    for (const char *part = name; *part; part++) {
        const char *rest = part == name || part[-1] == '-' ? after(part, tool) : NULL;
        if (rest && rest[0] == '-' && rest[1])
            for (rest++; *rest == '.' || (*rest >= '0' && *rest <= '9');) rest++;
        if (rest && !*rest) return true;
    }
    return false;
}

static bool is_linker_name(const char *name) {
    if (is_named(name, "wasm-ld")) return false;
    return is_named(name, "ld") || is_named(name, "ld.lld") || is_named(name, "ld.bfd") || is_named(name, "ld.gold") ||
           is_named(name, "ld.mold");
}

static enum role role_by_name(const char *name, char *const *argv) {
    const char *called_as = argv && argv[0] ? argv[0] : NULL;
    const char *first = called_as && argv[1] ? argv[1] : "", *second = *first && argv[2] ? argv[2] : "";
    if (is_named(name, "clang-offload-bundler")) return BUNDLER;
    if (is_linker_name(name)) return LINKER;
    // lld is four linkers in one, and mold can also run a build.
    if (is_named(name, "lld")) {
        bool is_for_elf = equal(first, "-flavor") ? equal(second, "gnu") : called_as && is_linker_name(file_name(called_as));
        return is_for_elf ? LINKER : OTHER_PROGRAM;
    }
    if (equal(name, "mold")) return equal(first, "-run") || equal(first, "--run") ? OTHER_PROGRAM : LINKER;
    if (equal(name, "ccache")) return CCACHE;
    if (equal(name, "sccache")) return SCCACHE;
    if (find(name, "clang") || find(name, "gcc") || find(name, "++") || equal(name, "cc")) return COMPILER;
    return OTHER_PROGRAM;
}

// Opens the file that `path` leads to, and leaves in `path` the end of its chain of links.
static int open_following_links(char path[PATH_MAX]) {
    for (int links = 0; links < MAX_LINKS; links++) {
        int file = syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK | O_NOCTTY);
        if (file >= 0 || errno != ELOOP) return file;
        char target[PATH_MAX];
        long size = syscall(SYS_readlinkat, AT_FDCWD, path, target, sizeof target - 1);
        if (size <= 0) break;
        target[size] = 0;
        size_t kept = target[0] == '/' ? 0 : (size_t)(file_name(path) - path);
        if (kept + size >= PATH_MAX) break;
        put(path + kept, target);
    }
    return -1;
}

static long read_at(int file, void *buffer, size_t size, size_t offset) {
#if __SIZEOF_POINTER__ == 8
    return syscall(SYS_pread64, file, buffer, size, offset);
#else
    return syscall(SYS_lseek, file, offset, SEEK_SET) < 0 ? -1 : syscall(SYS_read, file, buffer, size);
#endif
}

// Enough of a file to hold the program headers that any linker writes.
union head {
    ElfW(Ehdr) elf;
    char text[2048];
};

static enum loading loading_of_elf(int file, const union head *head, size_t size) {
    const ElfW(Ehdr) *elf = &head->elf;
    if (elf->e_ident[EI_CLASS] != __ehdr_start.e_ident[EI_CLASS] || elf->e_machine != __ehdr_start.e_machine)
        return FOREIGN;
    bool is_in_head = elf->e_phoff <= size && elf->e_phnum * sizeof(ElfW(Phdr)) <= size - elf->e_phoff;
    if (!is_in_head || elf->e_phoff % sizeof(size_t)) return LOADS_US;

    const ElfW(Phdr) *segments = (const void *)(head->text + elf->e_phoff), *end = segments + elf->e_phnum;
    ElfW(Dyn) tags[128];
    long tag_bytes = 0;
    bool has_loader = false;
    for (const ElfW(Phdr) *segment = segments; segment < end; segment++) {
        has_loader |= segment->p_type == PT_INTERP;
        if (segment->p_type == PT_DYNAMIC) tag_bytes = read_at(file, tags, sizeof tags, segment->p_offset);
    }
    size_t strings = 0, first_library = 0;
    for (long index = 0; index < tag_bytes / (long)sizeof *tags && tags[index].d_tag != DT_NULL; index++) {
        if (tags[index].d_tag == DT_STRTAB) strings = tags[index].d_un.d_ptr;
        if (tags[index].d_tag == DT_NEEDED && !first_library) first_library = tags[index].d_un.d_val;
        // The loader itself can be run as a program.
        has_loader |= tags[index].d_tag == DT_SONAME;
    }
    if (!has_loader) return STATIC;

    for (const ElfW(Phdr) *segment = segments; segment < end; segment++) {
        if (segment->p_type != PT_LOAD || strings - segment->p_vaddr >= segment->p_filesz) continue;
        char name[32];
        long got = read_at(file, name, sizeof name - 1, strings - segment->p_vaddr + segment->p_offset + first_library);
        name[got > 0 ? got : 0] = 0;
        if (after(name, "libasan.so") || after(name, "libclang_rt.asan")) return WANTS_ASAN_FIRST;
    }
    return LOADS_US;
}

// `path` becomes the end of the chain of links. What cannot be read is taken for an ordinary program.
static enum loading loading_of(char path[PATH_MAX], bool *is_file, int interpreters) {
    int file = open_following_links(path);
    if (file < 0) return LOADS_US;
    union head head;
    long size = read_at(file, &head, sizeof head - 1, 0);
    *is_file = size > 0;
    head.text[size > 0 ? size : 0] = 0;
    bool is_elf = size >= (long)sizeof(Elf32_Ehdr) && after(head.text, ELFMAG);
    enum loading loading = is_elf ? loading_of_elf(file, &head, size) : LOADS_US;
    syscall(SYS_close, file);

    const char *line = after(head.text, "#!");
    if (!line || interpreters == MAX_INTERPRETERS) return loading;
    char interpreter[PATH_MAX], *end = interpreter;
    while (*line == ' ' || *line == '\t') line++;
    while ((unsigned char)*line > ' ') *end++ = *line++;
    *end = 0;
    return loading_of(interpreter, is_file, interpreters + 1);
}

struct program fatlink_examine(const char *path, char *const *argv) {
    struct program program = {OTHER_PROGRAM, LOADS_US};
    char resolved[PATH_MAX];
    if (!path || length(path) >= sizeof resolved) return program;
    put(resolved, path);
    bool is_file = false;
    program.loading = loading_of(resolved, &is_file, 0);
    if (!is_file) return program;

    // A link may give a tool any name, and ccache poses as compilers in that way.
    enum role given = role_by_name(file_name(path), argv), real = role_by_name(file_name(resolved), argv);
    program.role = given == BUNDLER || given == LINKER || real == OTHER_PROGRAM ? given : real;
    // QEMU hands its environment to a program for another machine.
    if (after(file_name(resolved), "qemu-")) program.loading = FOREIGN;
    return program;
}
