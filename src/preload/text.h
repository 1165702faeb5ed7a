// String functions. The library has its own because sanitizers and other interposers replace the C library's.

#include <stdbool.h>
#include <stddef.h>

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

static inline bool ends_with(const char *text, const char *suffix) {
    size_t size = length(text), suffix_size = length(suffix);
    return size >= suffix_size && equal(text + size - suffix_size, suffix);
}

static inline bool is_digit(char letter) { return letter >= '0' && letter <= '9'; }

// Copies `text` with its terminator, and returns the address of the new terminator. The caller provides the room.
static inline char *put(char *to, const char *text) {
    while ((*to = *text++)) to++;
    return to;
}

static inline const char *file_name(const char *path) {
    for (const char *letter = path; *letter; letter++)
        if (*letter == '/') path = letter + 1;
    return path;
}

// A string list is consecutive strings that end with an empty one. Unlike an array of pointers, it needs no relocation
// when a process starts.
#define FOR_EACH(item, list) for (const char *item = (list); *item; item += length(item) + 1)

static inline bool is_one_of(const char *text, const char *list) {
    FOR_EACH(item, list) if (equal(text, item)) return true;
    return false;
}

static inline bool starts_with_one_of(const char *text, const char *list) {
    FOR_EACH(item, list) if (after(text, item)) return true;
    return false;
}

// The length of `argv` or `envp`. Linux accepts a null pointer for an empty one.
static inline size_t count_of(char *const *strings) {
    size_t count = 0;
    while (strings && strings[count]) count++;
    return count;
}

// `name` ends with "=". Returns null for a variable that is not set.
static inline const char *value_of(char *const *envp, const char *name) {
    const char *value = NULL;
    while (envp && *envp && !value) value = after(*envp++, name);
    return value;
}
