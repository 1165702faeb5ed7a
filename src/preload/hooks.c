// Hooks for the C library's functions that start programs. Calls between those bypass us, so each needs its own hook.
//
// A call goes on to the next function of the same name. If that takes no environment and we have to change one, the call
// goes to the function beside it that does, as from execv to execve.

#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <wordexp.h>

#include "preload.h"

#define HOOK __attribute__((visibility("default")))
#define NEXT(function) ((__typeof__(function) *)fatlink_function(fatlink_next_object(#function), #function))

// fatlink fills this in as it writes the library out. So there is nothing to set up when a process starts, and nothing
// to lose when one clears its environment. Being weak keeps the compiler from relying on the text below.
__attribute__((weak)) const char configuration[32768] = "fatlink writes the configuration here";

// A sanitized program must accept that this library comes before the sanitizer's runtime. It usually gets the option
// through its environment, and this function serves one whose parent had no hooks to set that.
HOOK const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

static struct launch *prepare(const struct link_map *next, int directory, const char *path, char *const *argv,
                              char *const *envp, enum launch_flags flags) {
    if (!fatlink_is_libc(next)) flags |= MAY_BE_REDIRECTED;
    return fatlink_prepare(configuration, directory, path, argv, envp, flags);
}

static int finish(struct launch *launch, int result) {
    fatlink_free(launch);
    return result;
}

// Calls execve or execvpe of `next`, or of a later object.
static int exec_with(const struct link_map *next, struct launch *launch, const char *path, char *const *argv,
                     char *const *envp, enum launch_flags flags) {
    __typeof__(execve) *exec = fatlink_function(next, flags & SEARCH_PATH ? "execvpe" : "execve");
    if (!launch) return exec(path, argv, envp);
    return finish(launch, exec(launch->replacement ? launch->replacement : path, argv, launch->envp));
}

static int exec_with_envp(const char *name, const char *path, char *const *argv, char *const *envp, enum launch_flags flags) {
    const struct link_map *next = fatlink_next_object(name);
    return exec_with(next, prepare(next, AT_FDCWD, path, argv, envp, flags), path, argv, envp, flags);
}

static int exec_with_environ(const char *name, const char *path, char *const *argv, enum launch_flags flags) {
    const struct link_map *next = fatlink_next_object(name);
    struct launch *launch = prepare(next, AT_FDCWD, path, argv, environ, flags);
    if (launch) return exec_with(next, launch, path, argv, NULL, flags);
    return ((__typeof__(execv) *)fatlink_function(next, name))(path, argv);
}

HOOK int execve(const char *path, char *const argv[], char *const envp[]) { return exec_with_envp("execve", path, argv, envp, 0); }

HOOK int execvpe(const char *name, char *const argv[], char *const envp[]) {
    return exec_with_envp("execvpe", name, argv, envp, SEARCH_PATH);
}

HOOK int execv(const char *path, char *const argv[]) { return exec_with_environ("execv", path, argv, 0); }

HOOK int execvp(const char *name, char *const argv[]) { return exec_with_environ("execvp", name, argv, SEARCH_PATH); }

// C cannot pass on a variable number of arguments. So another interposer's execl gets a fixed number, and a longer list
// goes to its execve.
enum { MAX_FORWARDED_ARGUMENTS = 16 };

__attribute__((noinline)) static int forward_list(int (*exec)(const char *, const char *, ...),
                                                  const char *path, char **argv, size_t count) {
#define AT(index) (index < count ? argv[index] : NULL)
#define FOUR_FROM(index) AT(index), AT(index + 1), AT(index + 2), AT(index + 3)
    return exec(path, FOUR_FROM(0), FOUR_FROM(4), FOUR_FROM(8), FOUR_FROM(12), NULL);
}

static int exec_list(const char *name, const char *path, const char *first, va_list rest, enum launch_flags flags) {
    size_t count = 0;
    va_list counted;
    va_copy(counted, rest);
    for (const char *argument = first; argument; argument = va_arg(counted, const char *)) count++;
    va_end(counted);
    // The C library puts this list on the stack too. As in a call of execle, the environment follows the null pointer.
    char *argv[count + 2];
    argv[0] = (char *)first;
    for (size_t index = 1; index <= count; index++) argv[index] = va_arg(rest, char *);
    char **envp = equal(name, "execle") ? va_arg(rest, char **) : environ;
    argv[count + 1] = (char *)envp;

    const struct link_map *next = fatlink_next_object(name);
    struct launch *launch = prepare(next, AT_FDCWD, path, argv, envp, flags);
    if (!launch && !fatlink_is_libc(next) && count + 2 <= MAX_FORWARDED_ARGUMENTS)
        return forward_list(fatlink_function(next, name), path, argv, count + 2);
    return exec_with(next, launch, path, argv, envp, flags);
}

#define LIST_HOOK(name, flags)                                   \
    HOOK int name(const char *path, const char *first, ...) {    \
        va_list rest;                                            \
        va_start(rest, first);                                   \
        int result = exec_list(#name, path, first, rest, flags); \
        va_end(rest);                                            \
        return result;                                           \
    }

LIST_HOOK(execl, 0)
LIST_HOOK(execle, 0)
LIST_HOOK(execlp, SEARCH_PATH)

HOOK int fexecve(int file, char *const argv[], char *const envp[]) {
    const struct link_map *next = fatlink_next_object("fexecve");
    struct launch *launch = prepare(next, file, "", argv, envp, 0);
    if (launch && launch->replacement) return exec_with(next, launch, NULL, argv, NULL, 0);
    return finish(launch, NEXT(fexecve)(file, argv, launch ? launch->envp : envp));
}

HOOK int execveat(int directory, const char *path, char *const argv[], char *const envp[], int flags) {
    const struct link_map *next = fatlink_next_object("execve");
    struct launch *launch = prepare(next, directory, path, argv, envp, 0);
    if (launch && launch->replacement && !(flags & ~AT_EMPTY_PATH)) return exec_with(next, launch, NULL, argv, NULL, 0);
    if (launch && !launch->replacement) envp = launch->envp;
    // musl, and glibc before 2.34, have no such function.
    __typeof__(execveat) *exec = NEXT(execveat);
    if (!exec) return finish(launch, syscall(SYS_execveat, directory, path, argv, envp, flags));
    return finish(launch, exec(directory, path, argv, envp, flags));
}

static int spawn(const char *name, enum launch_flags flags, pid_t *child, const char *path,
                 const posix_spawn_file_actions_t *actions, const posix_spawnattr_t *attributes, char *const *argv,
                 char *const *envp) {
    const struct link_map *next = fatlink_next_object(name);
    // An action may change the directory in which a relative path is looked up.
    bool is_relative = path && path[0] != '/' && (!(flags & SEARCH_PATH) || file_name(path) != path);
    struct launch *launch = prepare(next, AT_FDCWD, path, argv, envp, flags | (actions && is_relative ? MAY_BE_REDIRECTED : 0));
    if (launch && launch->replacement) path = launch->replacement;
    __typeof__(posix_spawn) *function = fatlink_function(next, name);
    return finish(launch, function(child, path, actions, attributes, argv, launch ? launch->envp : envp));
}

HOOK int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                     const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    return spawn("posix_spawn", 0, child, path, actions, attributes, argv, envp);
}

HOOK int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
                      const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    return spawn("posix_spawnp", SEARCH_PATH, child, name, actions, attributes, argv, envp);
}

HOOK int system(const char *command) {
    struct launch *launch = fatlink_prepare_shell(configuration, command);
    return finish(launch, NEXT(system)(launch ? launch->replacement : command));
}

HOOK FILE *popen(const char *command, const char *mode) {
    struct launch *launch = fatlink_prepare_shell(configuration, command);
    FILE *stream = NEXT(popen)(launch ? launch->replacement : command, mode);
    fatlink_free(launch);
    return stream;
}

HOOK int wordexp(const char *text, wordexp_t *result, int flags) {
    fatlink_prepare_shell(configuration, NULL);
    return NEXT(wordexp)(text, result, flags);
}
