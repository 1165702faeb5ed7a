// Edits the copy of the environment that a program will get. Variables keep their order.

#include "preload.h"

// The variables that launch.c edits as lists, how often it edits one at most, and how many variables it may add.
#define LIST_VARIABLES "LD_PRELOAD=\0ASAN_OPTIONS=\0COMPILER_PATH=\0SCCACHE_C_CUSTOM_CACHE_BUSTER=\0"
enum { MAX_EDITS = 2, MAX_ADDED_VARIABLES = 6 };

static size_t pointer_count(const char *configuration, char *const *envp) {
    size_t count = count_of(envp) + MAX_ADDED_VARIABLES + 1;
    FOR_EACH(setting, field(configuration, FIRST_SETTING)) count++;
    return count;
}

size_t fatlink_environment_size(const char *configuration, char *const *envp) {
    // Each edit writes its variable anew, with at most one more path.
    size_t text = 2 * PATH_MAX;
    FOR_EACH(name, LIST_VARIABLES) {
        const char *value = value_of(envp, name);
        text += MAX_EDITS * (length(name) + (value ? length(value) : 0) + MAX_EDITS * (PATH_MAX + 2));
    }
    return pointer_count(configuration, envp) * sizeof(char *) + text;
}

void fatlink_copy_environment(struct launch *launch, char *const *envp, void *memory) {
    char **end = launch->envp = memory;
    launch->free_text = (char *)(end + pointer_count(launch->configuration, envp));
    launch->is_changed = false;
    while (envp && *envp) *end++ = *envp++;
    *end = NULL;
}

static bool have_same_name(const char *variable, const char *other) {
    for (; *variable && *variable == *other; variable++, other++)
        if (*variable == '=') return true;
    return false;
}

void fatlink_set(struct launch *launch, const char *name, const char *variable) {
    char **kept = launch->envp;
    for (char **old = launch->envp; *old; old++) {
        if (!have_same_name(*old, name)) {
            *kept++ = *old;
            continue;
        }
        launch->is_changed |= !variable || !equal(*old, variable);
        if (variable) *kept++ = (char *)variable;
        variable = NULL;
    }
    launch->is_changed |= variable != NULL;
    if (variable) *kept++ = (char *)variable;
    *kept = NULL;
}

static bool matches(const char *item, enum match match, const char *pattern) {
    if (match == ENDS_WITH) return ends_with(item, pattern);
    const char *rest = after(item, pattern);
    return rest && (match == STARTS_WITH || !*rest || *rest == '/');
}

void fatlink_edit_list(struct launch *launch, const char *name, enum match match, const char *old, const char *item) {
    const char *rest = value_of(launch->envp, name);
    char *variable = launch->free_text, *list = put(variable, name), *end = list;
    bool spaces_separate = equal(name, "LD_PRELOAD="), has_removed = false, has_kept = false;
    for (char separator = rest && *rest ? ':' : 0; separator; separator = *rest++) {
        char *start = end;
        if (has_kept) *end++ = separator;
        const char *copied = end;
        while (*rest && *rest != ':' && !(spaces_separate && *rest == ' ')) *end++ = *rest++;
        *end = 0;
        if (matches(copied, match, old)) {
            *(end = start) = 0;
            has_removed = true;
        } else {
            has_kept = true;
        }
    }
    if (!has_removed && !item) return;
    if (item) end = put(has_kept ? put(end, ":") : end, item);
    launch->free_text = end + 1;
    fatlink_set(launch, name, end > list ? variable : NULL);
}

// Puts back the settings that a program has cleared from its environment.
void fatlink_restore_settings(struct launch *launch) {
    const char *run_variable = field(launch->configuration, RUN_VARIABLE);
    fatlink_set(launch, run_variable, run_variable);
    FOR_EACH(setting, field(launch->configuration, FIRST_SETTING)) {
        char **variable = launch->envp;
        while (*variable && !have_same_name(*variable, setting)) variable++;
        if (!*variable) fatlink_set(launch, setting, setting);
    }
}
