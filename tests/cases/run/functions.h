// Starts a program through a function of the C library that is chosen by number.
#define _GNU_SOURCE
#include <errno.h>
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/wait.h>
#include <unistd.h>

enum { EXECVE, EXECV, EXECVP, EXECVPE, EXECL, EXECLE, EXECLP, FEXECVE, SPAWN, SPAWNP, SYSTEM, POPEN, FUNCTIONS };
static const char *const NAMES[] = {"execve", "execv",   "execvp",      "execvpe",      "execl",  "execle",
                                    "execlp", "fexecve", "posix_spawn", "posix_spawnp", "system", "popen"};

// Runs `program argument`. Returns its wait status, or minus the error number. `file` is the program, for fexecve.
static int start(int function, char *program, char *argument, int file) {
    char *argv[] = {program, argument, NULL};
    pid_t child;
    int status;
    switch (function) {
    case EXECVE: execve(program, argv, environ); break;
    case EXECV: execv(program, argv); break;
    case EXECVP: execvp(program, argv); break;
    case EXECVPE: execvpe(program, argv, environ); break;
    case EXECL: execl(program, program, argument, NULL); break;
    case EXECLE: execle(program, program, argument, NULL, environ); break;
    case EXECLP: execlp(program, program, argument, NULL); break;
    case FEXECVE: fexecve(file, argv, environ); break;
    case SYSTEM: return system(program);
    case POPEN: return pclose(popen(program, "w"));
    default:
        status = (function == SPAWN ? posix_spawn : posix_spawnp)(&child, program, NULL, NULL, argv, environ);
        return status ? -status : waitpid(child, &status, 0) < 0 ? -errno : status;
    }
    return -errno;
}
