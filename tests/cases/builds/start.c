// start FUNCTION PROGRAM: clears the environment, then runs `PROGRAM --version` through that function of the C library.
#define _GNU_SOURCE
#include <fcntl.h>
#include <spawn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

int main(int count, char **words) {
    char *program = words[2], *name = strrchr(program, '/') + 1, *argv[] = {name, "--version", NULL}, *none[] = {NULL};
    char command[4200];
    snprintf(command, sizeof command, "'%s' --version", program);
    char *directory = strndup(program, name - program);
    clearenv();
    setenv("PATH", directory, 1);
    pid_t child;
    int status = 1;
#define IS(function) (strcmp(words[1], function) == 0)
    if (IS("execve")) execve(program, argv, NULL);
    if (IS("execv")) execv(program, argv);
    if (IS("execvp")) execvp(name, argv);
    if (IS("execvpe")) execvpe(name, argv, none);
    if (IS("execl")) execl(program, name, "--version", NULL);
    if (IS("execle")) execle(program, name, "--version", NULL, none);
    if (IS("execlp")) execlp(name, name, "--version", NULL);
    if (IS("fexecve")) fexecve(fcntl(open(program, O_RDONLY), F_DUPFD_CLOEXEC, 123), argv, none);
#if __GLIBC_PREREQ(2, 34)
    if (IS("execveat")) execveat(open(directory, O_PATH), name, argv, none, 0);
#endif
    if (IS("vfork") && vfork() == 0) _exit(execv(program, argv));
    if (IS("posix_spawn")) posix_spawn(&child, program, NULL, NULL, argv, none);
    if (IS("posix_spawnp")) posix_spawnp(&child, name, NULL, NULL, argv, none);
    if (IS("system")) status = system(command);
    if (IS("popen")) {
        FILE *output = popen(command, "r");
        for (int letter; (letter = getc(output)) != EOF;) putchar(letter);
        status = pclose(output);
    }
    wait(&status);
    return status != 0;
}
