// Tells what a program is from its names and arguments.

#include "preload.h"

// A target triple starts with one of these architectures, and has one of these systems or ABIs as a later part.
#define ARCHITECTURES                                                                                            \
    "aarch64\0alpha\0amd64\0amdgcn\0amdgpu\0arc\0arm\0hppa\0i386\0i486\0i586\0i686\0loongarch\0m68k\0mips\0powerpc\0" \
    "ppc\0riscv\0s390\0sh4\0sparc\0x86_64\0"
#define SYSTEMS "linux\0elf\0eabi\0none\0gnu\0musl\0mingw\0amdhsa\0freebsd\0netbsd\0openbsd\0"

#define LINKERS "ld\0ld.lld\0ld.bfd\0ld.gold\0ld.mold\0"
#define SANDBOXES                                                                                                  \
    "apptainer\0buildah\0bwrap\0chroot\0crun\0docker\0firejail\0nsenter\0nsjail\0podman\0proot\0runc\0schroot\0" \
    "singularity\0systemd-nspawn\0systemd-run\0unshare\0"

// With -c, these never start a bundler or a linker.
#define HOST_COMPILERS "gcc\0g++\0gfortran\0nvcc\0"
// These do so only for the arguments below. A response file or a configuration file may hold any of them.
#define OFFLOAD_COMPILERS "cc\0c++\0clang\0clang++\0amdclang\0amdclang++\0flang\0amdflang\0icx\0icpx\0"
#define OFFLOAD_OPTIONS                                                                                       \
    "@\0--config\0--offload\0--amdgpu-target\0--cuda\0--hip\0-fhip\0-fgpu\0-fsycl\0-fopenmp-targets\0-xhip\0" \
    "-xcu\0--language\0"
#define OFFLOAD_EXTENSIONS ".hip\0.hipi\0.cu\0.cui\0"

static bool is_version_or_empty(const char *text) {
    if (text[0] == '-' && is_digit(text[1]))
        for (text++; *text == '.' || is_digit(*text);) text++;
    return !*text;
}

// Whether `name` is one of `tools`, perhaps after a target triple and before a version: aarch64-linux-gnu-ld, ld.lld-22.
static bool is_named(const char *name, const char *tools) {
    bool has_system = false;
    for (const char *part = name; *part; part++) {
        if (part != name && part[-1] != '-') continue;
        if (part == name || (has_system && starts_with_one_of(name, ARCHITECTURES))) {
            FOR_EACH(tool, tools) {
                const char *rest = after(part, tool);
                if (rest && is_version_or_empty(rest)) return true;
            }
        }
        has_system |= part != name && starts_with_one_of(part, SYSTEMS);
    }
    return false;
}

// The names of releases, as in bazel-7.4.1-linux-x86_64, and of the launchers that packages put in front of them.
static bool is_bazel(const char *name) {
    const char *rest = after(name, "bazel");
    return rest && (!*rest || starts_with_one_of(rest, "isk\0-real\0_nojdk\0") || (rest[0] == '-' && is_digit(rest[1])));
}

static enum role role_by_name(const char *name, char *const *argv) {
    const char *called_as = argv && argv[0] ? argv[0] : NULL;
    const char *first = called_as && argv[1] ? argv[1] : "", *second = *first && argv[2] ? argv[2] : "";
    if (is_named(name, "clang-offload-bundler\0")) return BUNDLER;
    if (is_named(name, LINKERS)) return LINKER;
    // lld is four linkers in one, and mold can also run a build.
    if (is_named(name, "lld\0")) {
        bool is_for_elf = equal(first, "-flavor") ? equal(second, "gnu") : called_as && is_named(file_name(called_as), LINKERS);
        return is_for_elf ? LINKER : OTHER_PROGRAM;
    }
    if (equal(name, "mold")) return is_one_of(first, "-run\0--run\0") ? OTHER_PROGRAM : LINKER;
    if (equal(name, "ccache")) return CCACHE;
    if (equal(name, "sccache")) return SCCACHE;
    // Whatever its client's file is named, Bazel's server is a JVM that is called as "bazel(WORKSPACE)".
    if (is_bazel(name) || (called_as && after(called_as, "bazel("))) return BAZEL;
    if (is_one_of(name, SANDBOXES)) return SANDBOX;
    if (find(name, "clang") || find(name, "gcc") || find(name, "++") || equal(name, "cc")) return COMPILER;
    return OTHER_PROGRAM;
}

enum role fatlink_role(const char *path, const char *resolved, char *const *argv) {
    enum role given = role_by_name(file_name(path), argv);
    if (given == BUNDLER || given == LINKER || given == BAZEL || equal(path, resolved)) return given;
    // A link may give a tool any name, and ccache poses as compilers in that way.
    enum role real = role_by_name(file_name(resolved), argv);
    return real == OTHER_PROGRAM ? given : real;
}

static bool asks_for_offloading(char *const *argument) {
    if (equal(*argument, "-x")) return argument[1] && starts_with_one_of(argument[1], "hip\0cu\0");
    FOR_EACH(extension, OFFLOAD_EXTENSIONS) if (ends_with(*argument, extension)) return true;
    return starts_with_one_of(*argument, OFFLOAD_OPTIONS);
}

bool fatlink_compiles_host_code(char *const *argv, char *const *envp) {
    if (!argv || !*argv) return false;
    // ccache takes settings of its own before the compiler, as KEY=VALUE.
    if (is_one_of(file_name(*argv), "ccache\0sccache\0"))
        for (argv++; *argv && find(file_name(*argv), "=");) argv++;
    if (!*argv) return false;
    bool may_offload = !is_named(file_name(*argv), HOST_COMPILERS), only_compiles = false;
    if (may_offload && (!is_named(file_name(*argv), OFFLOAD_COMPILERS) || value_of(envp, "CCC_OVERRIDE_OPTIONS="))) return false;
    for (argv++; *argv; argv++) {
        if (may_offload && asks_for_offloading(argv)) return false;
        only_compiles |= is_one_of(*argv, "-c\0-S\0");
    }
    return only_compiles;
}
