// state PROGRAM DESCRIPTOR: locks the program's file through that descriptor, starts it through each function, and prints
// what is left of the lock, the descriptors and errno. The exec functions start this very program, to ask it the same.
#include "functions.h"

#include <sys/resource.h>

static void print_state(const char *when, int locked, int shows_descriptors) {
    struct flock lock = {.l_type = F_WRLCK};
    fcntl(locked, F_OFD_GETLK, &lock);
    printf("%s: %s", when, lock.l_type == F_UNLCK ? "unlocked" : "locked");
    for (int descriptor = 0; descriptor < 200 && shows_descriptors; descriptor++)
        if (fcntl(descriptor, F_GETFD) >= 0) printf(" %d", descriptor);
    printf(", at %ld\n", (long)lseek(locked, 0, SEEK_CUR));
}

int main(int count, char **arguments) {
    setvbuf(stdout, NULL, _IONBF, 0);
    if (!getenv("LOCKED")) return 1;
    int locked = atoi(getenv("LOCKED")), is_near = locked < 10;
    if (count == 1) return 0;
    if (!strcmp(arguments[1], "started")) return print_state("in the new program", locked, is_near), 0;
    for (int function = 0; function < FUNCTIONS; function++) {
        if (!fork()) {
            int file = open(arguments[0], O_RDONLY);
            if (file != locked) dup2(file, locked), close(file);
            fcntl(locked, F_SETLK, &(struct flock){.l_type = F_RDLCK});
            lseek(locked, 7, SEEK_SET);
            printf("%d ", start(function, arguments[0], function < SPAWN ? "started" : NULL, locked));
            print_state(NAMES[function], locked, is_near);
            // With no descriptor to spare, a program can still be started.
            setrlimit(RLIMIT_NOFILE, &(struct rlimit){0, 200});
            printf("%d\n", start(EXECV, "/no/such/program", NULL, -1));
            _exit(0);
        }
        wait(NULL);
    }
}
