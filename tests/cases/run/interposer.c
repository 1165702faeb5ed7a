// A library that prints the name of each function through which its program starts another.
#include "functions.h"

#include <dlfcn.h>

#define HOOK(result, name, parameters, arguments)                                       \
    result name parameters {                                                            \
        dprintf(1, "seen " #name "\n");                                                 \
        return ((result(*) parameters)dlsym(RTLD_NEXT, #name))arguments;                \
    }
typedef char *const *list;

HOOK(int, execve, (const char *path, list argv, list envp), (path, argv, envp))
HOOK(int, execvpe, (const char *path, list argv, list envp), (path, argv, envp))
#ifndef ONLY_EXECVE
HOOK(int, execv, (const char *path, list argv), (path, argv))
HOOK(int, execvp, (const char *path, list argv), (path, argv))
HOOK(int, fexecve, (int file, list argv, list envp), (file, argv, envp))
HOOK(int, system, (const char *command), (command))
HOOK(FILE *, popen, (const char *command, const char *mode), (command, mode))
#define SPAWN_HOOK(name)                                                                                          \
    HOOK(int, name,                                                                                               \
         (pid_t *child, const char *path, const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *how, \
          list argv, list envp),                                                                                  \
         (child, path, actions, how, argv, envp))
SPAWN_HOOK(posix_spawn)
SPAWN_HOOK(posix_spawnp)

int execl(const char *path, const char *first, ...) {
    __builtin_va_list rest;
    __builtin_va_start(rest, first);
    return dprintf(1, "seen execl %s %s\n", first, __builtin_va_arg(rest, char *)), -1;
}
#endif
