// How fatlink itself starts the command of a run. This is not part of the preloaded library.

#include <fcntl.h>

#include "preload.h"

// Returns only on failure. The caller is a child of fork, which then exits.
int fatlink_execvpe(const char *configuration, const char *name, char *const *argv, char *const *envp) {
    struct launch *launch = fatlink_prepare(configuration, AT_FDCWD, name, argv, envp, SEARCH_PATH);
    if (!launch) return execvpe(name, argv, envp);
    return execvpe(launch->replacement ? launch->replacement : name, argv, launch->envp);
}
