// results PROGRAM...: prints what comes of starting each program through each function.
#include "functions.h"

int main(int count, char **programs) {
    setvbuf(stdout, NULL, _IONBF, 0);
    for (int index = 1; index < count; index++) {
        for (int function = 0; function < FUNCTIONS; function++) {
            printf("%s %.40s: ", NAMES[function], programs[index]);
            if (!fork()) {
                int file = function == FEXECVE ? open(programs[index], O_PATH) : -1;
                printf("returned %d, ", start(function, programs[index], "argument", file));
                _exit(0);
            }
            int status;
            wait(&status);
            printf("status %d\n", status);
        }
    }
}
