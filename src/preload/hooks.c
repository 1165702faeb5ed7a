// Hooks for the C library's functions that start programs. Calls between those bypass us, so each needs its own hook.

#include <dlfcn.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <spawn.h>
#include <stdarg.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "preload.h"

#define HOOK __attribute__((visibility("default")))

// fatlink fills this in as it writes the library out. So there is nothing to set up when a process starts, and nothing
// to lose when one clears its environment. Being weak keeps the compiler from relying on the text below.
__attribute__((weak)) const char configuration[32768] = "fatlink writes the configuration here";

// Before glibc 2.34, dlsym is in a library that many programs do not load, and libc has these two instead.
#pragma weak dlsym
extern void *__libc_dlopen_mode(const char *, int) __attribute__((weak));
extern void *__libc_dlsym(void *, const char *) __attribute__((weak));

// Finds the function that a hook hides. This takes locks, so it is only for functions that are not called after vfork.
static void *original(const char *name) {
    return dlsym ? dlsym(RTLD_NEXT, name) : __libc_dlsym(__libc_dlopen_mode("libc.so.6", RTLD_LAZY), name);
}

// A sanitized program must accept that this library comes before the sanitizer's runtime. It usually gets the option
// through its environment, and this function serves one whose parent had no hooks to set that.
HOOK const char *__asan_default_options(void) { return "verify_asan_link_order=0"; }

HOOK int execve(const char *path, char *const argv[], char *const envp[]) {
    return fatlink_execve(configuration, path, argv, envp);
}

HOOK int execv(const char *path, char *const argv[]) { return fatlink_execve(configuration, path, argv, environ); }

HOOK int execvpe(const char *name, char *const argv[], char *const envp[]) {
    return fatlink_execvpe(configuration, name, argv, envp);
}

HOOK int execvp(const char *name, char *const argv[]) { return fatlink_execvpe(configuration, name, argv, environ); }

static int exec_list(__typeof__(fatlink_execve) *exec, const char *path, const char *first, va_list rest, bool has_envp) {
    size_t count = 0;
    va_list counted;
    va_copy(counted, rest);
    for (const char *word = first; word; word = va_arg(counted, const char *)) count++;
    va_end(counted);
    char *argv[count + 1];
    argv[0] = (char *)first;
    for (size_t index = 1; index <= count; index++) argv[index] = va_arg(rest, char *);
    return exec(configuration, path, argv, has_envp ? va_arg(rest, char *const *) : environ);
}

#define LIST_HOOK(name, exec, has_envp)                            \
    HOOK int name(const char *path, const char *first, ...) {      \
        va_list rest;                                              \
        va_start(rest, first);                                     \
        int result = exec_list(exec, path, first, rest, has_envp); \
        va_end(rest);                                              \
        return result;                                             \
    }

LIST_HOOK(execl, fatlink_execve, false)
LIST_HOOK(execle, fatlink_execve, true)
LIST_HOOK(execlp, fatlink_execvpe, false)

struct exec_at {
    int directory;
    const char *path;
    int flags;
};

static int start_at(const struct call *call, const char *replacement, char *const *envp) {
    const struct exec_at *at = call->details;
    if (replacement) return syscall(SYS_execve, replacement, call->argv, envp);
    return syscall(SYS_execveat, at->directory, at->path, call->argv, envp, at->flags);
}

static int exec_at(struct exec_at at, char *const *argv, char *const *envp) {
    struct call call = {configuration, at.path, argv, envp, start_at, &at};
    char link[32], path[PATH_MAX + length(at.path) + 2];
    if (at.path[0] != '/' && at.directory != AT_FDCWD) {
        char *digits = put(link, "/proc/self/fd/"), *end = digits + 1;
        for (unsigned rest = at.directory; rest > 9; rest /= 10) end++;
        *end = 0;
        for (unsigned rest = at.directory; end > digits; rest /= 10) *--end = '0' + rest % 10;
        long size = syscall(SYS_readlinkat, AT_FDCWD, link, path, PATH_MAX);
        if (size > 0) put(put(path + size, at.path[0] ? "/" : ""), at.path);
        call.path = size > 0 ? path : NULL;
    }
    return fatlink_launch(&call);
}

HOOK int execveat(int directory, const char *path, char *const argv[], char *const envp[], int flags) {
    return exec_at((struct exec_at){directory, path, flags}, argv, envp);
}

HOOK int fexecve(int file, char *const argv[], char *const envp[]) {
    return exec_at((struct exec_at){file, "", AT_EMPTY_PATH}, argv, envp);
}

struct spawn {
    const char *function;
    pid_t *child;
    const char *name;
    const posix_spawn_file_actions_t *actions;
    const posix_spawnattr_t *attributes;
};

static int start_by_spawn(const struct call *call, const char *replacement, char *const *envp) {
    const struct spawn *spawn = call->details;
    __typeof__(posix_spawn) *function = original(spawn->function);
    const char *name = replacement ? replacement : spawn->name;
    return function(spawn->child, name, spawn->actions, spawn->attributes, call->argv, envp);
}

HOOK int posix_spawn(pid_t *child, const char *path, const posix_spawn_file_actions_t *actions,
                     const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    struct spawn spawn = {"posix_spawn", child, path, actions, attributes};
    return fatlink_launch(&(struct call){configuration, path, argv, envp, start_by_spawn, &spawn});
}

HOOK int posix_spawnp(pid_t *child, const char *name, const posix_spawn_file_actions_t *actions,
                      const posix_spawnattr_t *attributes, char *const argv[], char *const envp[]) {
    char place[PATH_MAX];
    const char *path = find(name, "/") ? name : NULL;
    for (const char *rest = NULL; !path && fatlink_next_on_path(&rest, name, place);)
        if (fatlink_can(place, X_OK)) path = place;
    struct spawn spawn = {"posix_spawnp", child, name, actions, attributes};
    return fatlink_launch(&(struct call){configuration, path, argv, envp, start_by_spawn, &spawn});
}

static char *put_quoted(char *to, const char *text) {
    for (*to++ = '\''; *text; text++)
        if (*text == '\'') to = put(to, "'\\''");
        else *to++ = *text;
    return put(to, "'");
}

// system and popen give their shell this process's environment, which we may not change since other threads may be
// reading it. If that environment has lost this library, the command is wrapped to start a second shell that loads it.
// Returns the size that the wrapped command may need, or 0 if the command can stay as it is.
static size_t size_with_second_shell(const char *command) {
    const char *library = field(configuration, LIBRARY);
    if (!command || !fatlink_has_lost_us(configuration, environ) || !fatlink_can(library, R_OK)) return 0;
    if (value_of(environ, "FATLINK_FORWARDED_TO=")) return 0;
    return 4 * (length(command) + length(library)) + 100;
}

static const char *put_second_shell(char *to, const char *command) {
    char *end = put_quoted(put(to, "export LD_PRELOAD=\"${LD_PRELOAD:+$LD_PRELOAD:}\""), field(configuration, LIBRARY));
    put(put_quoted(put(end, "; exec /bin/sh -c "), command), " sh");
    return to;
}

HOOK int system(const char *command) {
    size_t size = size_with_second_shell(command);
    char longer[size + 1];
    return ((__typeof__(system) *)original("system"))(size ? put_second_shell(longer, command) : command);
}

HOOK FILE *popen(const char *command, const char *mode) {
    size_t size = size_with_second_shell(command);
    char longer[size + 1];
    return ((__typeof__(popen) *)original("popen"))(size ? put_second_shell(longer, command) : command, mode);
}
