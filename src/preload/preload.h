// The library that `fatlink run` preloads into a build. It sends each start of the bundler or a linker to fatlink,
// and passes itself on to every other program that can load it.
//
// Most of it runs between vfork and exec. So it takes no lock, allocates only on the stack and writes no global. It
// also has its own string functions and makes its own system calls, since sanitizers replace those of the C library.

#include <stdbool.h>
#include <stddef.h>

#pragma GCC visibility push(hidden)

// A configuration is a row of strings that ends with an empty one. toolchain/preload.rs writes it.
enum field {
    RUN_VARIABLE,   // "FATLINK_RUN_DIR=...", by which an environment shows that it belongs to this run.
    LIBRARY,        // The path of this library.
    FATLINK,        // The path of fatlink.
    VERSION,        // fatlink's version.
    SHIM,           // A directory of tool names, for compilers that cannot load this library.
    UNWATCHED_LIST, // A file that collects the paths of programs that cannot load this library.
    FIRST_SETTING,  // From here on, each string is one of the user's settings, as "FATLINK_NAME=value".
};

// A request to start a program, as one of the exec or spawn functions got it.
struct call {
    const char *configuration;
    const char *path;
    char *const *argv;
    char *const *envp;
    // Carries the request out with this environment. `replacement` is null unless another program is to run.
    int (*start)(const struct call *, const char *replacement, char *const *envp);
    const void *details;
};

enum role { OTHER_PROGRAM, BUNDLER, LINKER, COMPILER, CCACHE, SCCACHE };

enum loading {
    LOADS_US,
    WANTS_ASAN_FIRST, // AddressSanitizer's runtime stops a program in which another library comes before it.
    STATIC,           // It ignores LD_PRELOAD, and its children inherit it.
    FOREIGN,          // It is for another machine or word size, so its loader would print a warning.
};

struct program {
    enum role role;
    enum loading loading;
};

struct program fatlink_examine(const char *path, char *const *argv);
// Starts the program, or fatlink in its place.
int fatlink_launch(const struct call *call);
int fatlink_execve(const char *configuration, const char *path, char *const *argv, char *const *envp);
int fatlink_execvpe(const char *configuration, const char *name, char *const *argv, char *const *envp);
bool fatlink_next_on_path(const char **rest, const char *name, char *path);
// Whether a program that is started with this environment would not load the library.
bool fatlink_has_lost_us(const char *configuration, char *const *envp);
// Whether `access` allows it.
bool fatlink_can(const char *path, int mode);

#pragma GCC visibility pop

static inline size_t length(const char *text) {
    size_t count = 0;
    while (text[count]) count++;
    return count;
}

// Returns what follows `prefix`, or null if `text` does not start with it.
static inline const char *after(const char *text, const char *prefix) {
    while (*prefix)
        if (*text++ != *prefix++) return NULL;
    return text;
}

static inline bool equal(const char *text, const char *other) {
    const char *rest = after(text, other);
    return rest && !*rest;
}

static inline const char *find(const char *text, const char *part) {
    for (; *text; text++)
        if (after(text, part)) return text;
    return NULL;
}

// Copies `text` with its terminator, and returns the place of the terminator.
static inline char *put(char *to, const char *text) {
    while ((*to = *text++)) to++;
    return to;
}

static inline size_t count_of(char *const *list) {
    size_t count = 0;
    while (list && list[count]) count++;
    return count;
}

// `name` ends with "=". Returns null for a variable that is not set.
static inline const char *value_of(char *const *envp, const char *name) {
    const char *value = NULL;
    while (envp && *envp && !value) value = after(*envp++, name);
    return value;
}

static inline const char *field(const char *configuration, enum field index) {
    while (index--) configuration += length(configuration) + 1;
    return configuration;
}
