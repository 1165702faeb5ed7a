// stack PROGRAM: prints how many bytes of stack each function uses to start the program, in a child as Qt's QProcess
// makes one.
#include "functions.h"

#include <sched.h>

static char stack[1 << 18] __attribute__((aligned(16))), *program;
static int function, file;

static int child(void *unused) { return start(function, program, NULL, file) != 0; }

int main(int count, char **arguments) {
    program = arguments[1];
    file = open(arguments[2], O_PATH);
    for (function = 0; function < FUNCTIONS; function++) {
        memset(stack, 0x5a, sizeof stack);
        int status = 1;
        waitpid(clone(child, stack + sizeof stack, CLONE_VM | CLONE_VFORK | SIGCHLD, NULL), &status, 0);
        size_t unused = 0;
        while (stack[unused] == 0x5a) unused++;
        printf("%s %d %zu\n", NAMES[function], status, sizeof stack - unused);
    }
}
