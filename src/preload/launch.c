// Starts a program of the build, or fatlink in its place, with the environment that each needs.

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdint.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

extern char **environ;

#define RUN_DIR "FATLINK_RUN_DIR="
#define LIBRARY_NAME "/fatlink-preload.so"
#define ANY_ASAN_ORDER "verify_asan_link_order=0"
// The cache key goes into COMPILER_PATH, where compilers take it for a directory. Nothing can exist below /dev/null.
#define CACHE_KEY "/dev/null/fatlink-"

enum { MAX_CHANGES = 6 };

// A change to a variable that holds a list: the items that contain `stale` go, and `item` is added unless it is null.
struct change {
    const char *name, *stale, *item;
};

static bool is_separator(char letter) { return letter == ':' || letter == ' '; }

// Writes the variable as "NAME=list" and returns its end, or null if the list is left empty.
static char *put_changed(char *to, struct change change, const char *old) {
    char *list = put(to, change.name), *end = put(list, old ? old : "");
    for (char *first; (first = (char *)find(list, change.stale));) {
        char *last = first + length(change.stale);
        while (first > list && !is_separator(first[-1])) first--;
        while (*last && !is_separator(*last)) last++;
        if (first > list) first--;
        else if (*last) last++;
        end = put(first, last);
    }
    if (change.item) end = put(end > list ? put(end, ":") : end, change.item);
    return end > list ? end : NULL;
}

static bool have_same_name(const char *variable, const char *other) {
    for (; *variable && *variable == *other; variable++, other++)
        if (*variable == '=') return true;
    return false;
}

// Removes the variable of this name, and adds `variable` unless it is null. `envp` must have room for one more.
static void set(char **envp, const char *name, const char *variable) {
    char **kept = envp;
    for (; *envp; envp++)
        if (!have_same_name(*envp, name)) *kept++ = *envp;
    if (variable) *kept++ = (char *)variable;
    *kept = NULL;
}

// Puts back the settings that a program has cleared from its environment.
static void restore_settings(char **envp, const char *configuration) {
    set(envp, RUN_DIR, field(configuration, RUN_VARIABLE));
    for (const char *setting = field(configuration, FIRST_SETTING); *setting; setting = field(setting, 1)) {
        char **variable = envp;
        while (*variable && !have_same_name(*variable, setting)) variable++;
        if (!*variable) set(envp, setting, setting);
    }
}

static uint64_t fnv_hash(const char *text) {
    uint64_t hash = 0xcbf29ce484222325;
    while (*text) hash = (hash ^ (unsigned char)*text++) * 0x100000001b3;
    return hash;
}

// Compiler caches know none of our settings, so they get a word that stands for all that may change an output.
static void put_cache_key(char *to, const char *configuration, char *const *envp) {
    uint64_t hash = fnv_hash(field(configuration, VERSION));
    for (; *envp; envp++) {
        const char *name = after(*envp, "FATLINK_");
        if (name && !after(name, "LOG=") && !after(name, "THREADS=") && !after(*envp, RUN_DIR)) hash += fnv_hash(*envp);
    }
    to = put(to, CACHE_KEY);
    for (int shift = 60; shift >= 0; shift -= 4) *to++ = "0123456789abcdef"[hash >> shift & 15];
    *to = 0;
}

static void note_unwatched(const struct call *call) {
    int list = syscall(SYS_openat, AT_FDCWD, field(call->configuration, UNWATCHED_LIST), O_WRONLY | O_APPEND | O_CLOEXEC);
    if (list < 0) return;
    syscall(SYS_write, list, call->path, length(call->path) + 1);
    syscall(SYS_close, list);
}

// libtool records what `-print-prog-name` answers, and must not learn of a shim that goes when the run ends.
static bool asks_for_a_path(char *const *argv) {
    for (; argv && *argv; argv++)
        if (after(*argv, "-print-") || after(*argv, "--print-")) return true;
    return false;
}

static bool is_of_this_run(const char *configuration, char *const *envp) {
    const char *directory = value_of(envp, RUN_DIR);
    return directory && equal(directory, after(field(configuration, RUN_VARIABLE), RUN_DIR));
}

bool fatlink_has_lost_us(const char *configuration, char *const *envp) {
    const char *preloaded = value_of(envp, "LD_PRELOAD=");
    return !preloaded || !find(preloaded, field(configuration, LIBRARY)) || !value_of(envp, RUN_DIR);
}

static bool must_run_without_us(char *const *envp) {
    return value_of(envp, "FATLINK_FORWARDED_TO=")       // It is the real tool, which fatlink is starting.
           || value_of(envp, "LD_TRACE_LOADED_OBJECTS=") // ldd would list us among a program's libraries.
           || value_of(envp, "SCCACHE_START_SERVER=");   // The server also compiles for clients outside this run.
}

// Applies the changes and starts the program. It recurses because each changed variable has to stay on the stack.
static int start_changed(const struct call *call, const char *replacement, char **envp, const struct change *changes,
                         int count) {
    if (!count) return call->start(call, replacement, envp);
    const char *old = value_of(envp, changes->name);
    char text[length(changes->name) + (old ? length(old) : 0) + (changes->item ? length(changes->item) : 0) + 2];
    if (changes->item || (old && find(old, changes->stale)))
        set(envp, changes->name, put_changed(text, *changes, old) ? text : NULL);
    return start_changed(call, replacement, envp, changes + 1, count - 1);
}

int fatlink_launch(const struct call *call) {
    const char *configuration = call->configuration, *library = field(configuration, LIBRARY);
    bool is_ours = is_of_this_run(configuration, call->envp);
    const char *other_run = is_ours ? NULL : value_of(call->envp, RUN_DIR);
    // A run inside ours has taken over, and its own library decides.
    if (other_run && fatlink_can(other_run, F_OK)) return call->start(call, NULL, call->envp);

    size_t capacity = count_of(call->envp) + MAX_CHANGES + 2;
    for (const char *setting = field(configuration, FIRST_SETTING); *setting; setting = field(setting, 1)) capacity++;
    char *envp[capacity], **end = envp;
    for (char *const *variable = call->envp; variable && *variable;) *end++ = *variable++;
    *end = NULL;

    // Ours goes last in LD_PRELOAD, so that the user's libraries see each call first.
    struct change changes[MAX_CHANGES];
    int count = 0;
    changes[count++] = (struct change){"LD_PRELOAD=", LIBRARY_NAME, NULL};
    // The library is out of reach after the run has ended, in a chroot, and for another user.
    if (must_run_without_us(envp) || !fatlink_can(library, R_OK)) return start_changed(call, NULL, envp, changes, count);
    if (!is_ours) restore_settings(envp, configuration);

    struct program program = fatlink_examine(call->path, call->argv);
    const char *fatlink = field(configuration, FATLINK);
    if ((program.role == BUNDLER || program.role == LINKER) && fatlink_can(call->path, X_OK) && fatlink_can(fatlink, X_OK)) {
        char meant[sizeof "FATLINK_MEANT_BUNDLER=" + length(call->path)];
        put(put(meant, program.role == BUNDLER ? "FATLINK_MEANT_BUNDLER=" : "FATLINK_MEANT_LINKER="), call->path);
        set(envp, meant, meant);
        return start_changed(call, fatlink, envp, changes, count);
    }

    if (program.loading != FOREIGN) changes[0].item = library;
    if (program.loading == WANTS_ASAN_FIRST) changes[count++] = (struct change){"ASAN_OPTIONS=", ANY_ASAN_ORDER, ANY_ASAN_ORDER};
    // sccache keeps LD_PRELOAD from the compilers that its server starts, so those need the shim as static ones do.
    if (program.loading == STATIC || program.loading == FOREIGN || program.role == SCCACHE) {
        if (program.role != CCACHE) note_unwatched(call);
        const char *shim = field(configuration, SHIM);
        if ((program.role == COMPILER || program.role == SCCACHE) && !asks_for_a_path(call->argv))
            changes[count++] = (struct change){"COMPILER_PATH=", shim, shim};
    }
    // A static program may start a cache where we do not see it. Each cache hashes one of these variables.
    char key[sizeof CACHE_KEY + 16];
    if (program.role == CCACHE || program.role == SCCACHE || program.loading == STATIC) {
        put_cache_key(key, configuration, envp);
        changes[count++] = (struct change){"COMPILER_PATH=", CACHE_KEY, key};
        changes[count++] = (struct change){"SCCACHE_C_CUSTOM_CACHE_BUSTER=", CACHE_KEY, key};
    }
    return start_changed(call, NULL, envp, changes, count);
}

static int start_by_exec(const struct call *call, const char *replacement, char *const *envp) {
    return syscall(SYS_execve, replacement ? replacement : call->path, call->argv, envp);
}

int fatlink_execve(const char *configuration, const char *path, char *const *argv, char *const *envp) {
    return fatlink_launch(&(struct call){configuration, path, argv, envp, start_by_exec, NULL});
}

// Writes the next place in which execvp would look for `name`. `*rest` starts as null, and keeps the position.
bool fatlink_next_on_path(const char **rest, const char *name, char *path) {
    for (;;) {
        const char *directory = *rest ? *rest + 1 : value_of(environ, "PATH=");
        if (*rest && !**rest) return false;
        if (!directory) directory = "/bin:/usr/bin";
        for (*rest = directory; **rest && **rest != ':';) ++*rest;
        if ((size_t)(*rest - directory) + length(name) + 2 > PATH_MAX) continue;
        char *end = path;
        while (directory < *rest) *end++ = *directory++;
        put(end > path ? put(end, "/") : end, name);
        return true;
    }
}

// As execvp does, this gives the shell a file that the kernel does not recognise.
static void exec_program_or_script(const char *configuration, const char *path, char *const *argv, char *const *envp) {
    fatlink_execve(configuration, path, argv, envp);
    if (errno != ENOEXEC) return;
    size_t count = count_of(argv);
    char *words[count + 3], **end = words;
    *end++ = "/bin/sh";
    *end++ = (char *)path;
    for (size_t index = 1; index < count; index++) *end++ = argv[index];
    *end = NULL;
    fatlink_execve(configuration, words[0], words, envp);
}

int fatlink_execvpe(const char *configuration, const char *name, char *const *argv, char *const *envp) {
    if (!*name || find(name, "/") || length(name) > NAME_MAX) {
        exec_program_or_script(configuration, name, argv, envp);
        return -1;
    }
    char path[PATH_MAX];
    int failure = ENOENT;
    for (const char *rest = NULL; fatlink_next_on_path(&rest, name, path);) {
        if (fatlink_can(path, F_OK) || errno != ENOENT) exec_program_or_script(configuration, path, argv, envp);
        if (errno == EACCES) failure = EACCES;
        else if (errno != ENOENT && errno != ENOTDIR && errno != ESTALE && errno != ENODEV && errno != ETIMEDOUT) return -1;
    }
    errno = failure;
    return -1;
}
