// Checks the sources in src/preload on seeded random input. Memory comes from malloc here, so that AddressSanitizer
// knows its bounds.
//
// properties LIBRARY PROGRAM: the first is any file that exists, and the second is a small ELF program.
#include <assert.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "preload.h"

void *fatlink_allocate(size_t size) { return memset(malloc(size), 0xa5, size); }
void fatlink_free(void *memory) { free(memory); }
void fatlink_keep(void *memory) { (void)memory; }

#define COUNT(array) (sizeof array / sizeof *array)
#define PICK(array) array[rand() % COUNT(array)]

static char configuration[3 * PATH_MAX], library[PATH_MAX];

// The library and the shim have nearly the longest paths that there can be.
static void configure(const char *probe) {
    memset(library, '/', PATH_MAX - 30);
    strcat(library, "fatlink-preload.so");
    const char *fields[] = {"FATLINK_RUN_DIR=/", library, probe, "/bin/true", "1", library, "/dev/null", "FATLINK_ROCM=6.2"};
    char *end = configuration;
    for (size_t index = 0; index < COUNT(fields); index++) end = stpcpy(end, fields[index]) + 1;
}

static void write_program(const char *path, const char *bytes, size_t size) {
    int file = open(path, O_WRONLY | O_CREAT | O_TRUNC, 0755);
    assert(write(file, bytes, size) == (ssize_t)size && !close(file));
}

static char *random_list(const char *name) {
    static const char *const items[] = {"", "mine.so", "/a b", "/old/fatlink-preload.so", "/dev/null/fatlink-1", "fatlink-2"};
    char *variable = calloc(1, 40000), *end = stpcpy(variable, name);
    for (int left = rand() % 8 ? rand() % 4 : 1000; left; left--) end = stpcpy(stpcpy(end, PICK(items)), left > 1 ? ":" : "");
    return variable;
}

static size_t occurrences(const char *text, const char *part) {
    size_t count = 0;
    for (; text && (text = strstr(text, part)); text++) count++;
    return count;
}

// The user's variables and list items stay, in order, and a program gets at most one library of ours.
static void environments_keep_what_is_the_users(void) {
    static const char *const names[] = {"LD_PRELOAD=", "ASAN_OPTIONS=", "COMPILER_PATH=", "SCCACHE_C_CUSTOM_CACHE_BUSTER="};
    static char *const programs[] = {"./ld", "./ccache", "./sccache", "./bazel", "./static-gcc", "/bin/true", "sh", "absent"};
    static char *const arguments[] = {"gcc", "clang", "-c", "-x", "hip", "", "a=b", "-flavor", NULL};
    for (int round = 0; round < 1500; round++) {
        char *envp[COUNT(names) + 3] = {"FIRST=1"}, *program = PICK(programs);
        size_t count = 1;
        for (size_t index = 0; index < COUNT(names); index++)
            if (rand() % 2) envp[count++] = random_list(names[index]);
        envp[count] = "no equals sign";
        char *argv[] = {program, PICK(arguments), PICK(arguments), PICK(arguments), NULL};

        struct launch *launch = fatlink_prepare(configuration, AT_FDCWD, program, rand() % 20 ? argv : NULL, envp, SEARCH_PATH);
        char **result = launch ? launch->envp : envp;
        assert(!strcmp(result[0], "FIRST=1") && value_of(result, "no equals sign"));
        for (size_t index = 0; index < COUNT(names); index++)
            for (const char *const *item = (const char *[]){"mine.so", "/a b", NULL}; *item; item++)
                assert(occurrences(value_of(envp, names[index]), *item) == occurrences(value_of(result, names[index]), *item));
        const char *preloaded = value_of(result, "LD_PRELOAD=");
        assert(!occurrences(preloaded, "/old/") && occurrences(preloaded, "fatlink-preload.so") <= 1);
        assert((launch && launch->replacement) == !strcmp(program, "./ld"));
        if (!strcmp(program, "./bazel")) assert(!occurrences(preloaded, "fatlink-preload.so"));
        if (!strcmp(program, "sh")) assert(ends_with(preloaded, library) && value_of(result, "FATLINK_ROCM=6.2"));
        fatlink_free(launch);
        while (--count) free(envp[count]);
    }
}

static enum loading loading_of(const char *path) {
    struct launch *launch = fatlink_prepare(configuration, AT_FDCWD, path, NULL, (char *[]){"LD_PRELOAD=/fatlink-preload.so", NULL}, 0);
    enum loading loading = launch->loading;
    fatlink_free(launch);
    return loading;
}

// No truncated or damaged program is read out of bounds, and no descriptor stays open.
static void damaged_programs_are_survived(const char *path) {
    static char original[1 << 16], copy[sizeof original];
    int file = open(path, O_RDONLY), seen[FOREIGN + 1] = {0};
    size_t size = read(file, original, sizeof original);
    close(file);
    for (int round = 0; round < 4000; round++) {
        memcpy(copy, original, size);
        for (int left = rand() % 12; left; left--) copy[rand() % (rand() % 2 ? 1024 : size)] = rand() % 2 ? 0xff : rand();
        if (round % 50 == 0) memcpy(memset(copy, 'x', size), "#!", 2);
        write_program("damaged", copy, rand() % 4 ? size : rand() % size);
        seen[loading_of("./damaged")]++;
    }
    assert(seen[LOADS_LIBRARY] && seen[STARTS_NOTHING] && seen[STATIC] && seen[FOREIGN]);
    assert(dup(0) == file);

    write_program("itself", "#!./itself", 10);
    assert(loading_of("./itself") == LOADS_LIBRARY);
}

static void long_paths_stay_in_bounds(void) {
    static char path[PATH_MAX + 20];
    int directory = open(".", O_PATH);
    for (size_t size = PATH_MAX - 40; size < sizeof path - 3; size++) {
        memset(path, '/', size);
        path[0] = '.';
        strcpy(path + size, "ld");
        unlink("link");
        symlink(path, "link");
        setenv("PATH", path, 1);
        fatlink_free(fatlink_prepare(configuration, AT_FDCWD, "ld", NULL, NULL, SEARCH_PATH));
        fatlink_free(fatlink_prepare(configuration, AT_FDCWD, path, NULL, NULL, 0));
        fatlink_free(fatlink_prepare(configuration, directory, path, NULL, NULL, 0));
        fatlink_free(fatlink_prepare(configuration, directory, "link", NULL, NULL, 0));
    }
}

// In a second shell, a command means what it meant in the first.
static void commands_stay_text(void) {
    unsetenv("LD_PRELOAD");
    struct launch *launch = fatlink_prepare_shell(configuration, "test \"'$0' \\$x `echo \"'\"`\" = \"'sh' \"'$x '\\'");
    // The library does not exist, so the command sets another variable.
    memcpy((char *)launch->replacement, "export XX", 9);
    assert(system(launch->replacement) == 0);
    fatlink_free(launch);

    static char quotes[100000];
    assert(!fatlink_prepare_shell(configuration, memset(quotes, '\'', sizeof quotes - 1)));
}

int main(int count, char **arguments) {
    assert(count == 3);
    srand(1);
    configure(arguments[1]);
    environments_keep_what_is_the_users();
    damaged_programs_are_survived(arguments[2]);
    commands_stay_text();
    long_paths_stay_in_bounds();
}
