// user LIBRARY WAY FILE...: prints the files as the stand-in library reads them. Three ways are this program's own:
// `own` does not use the library, `each` writes FILE.out, and `busy` compares what threads and their children read.
#include <dlfcn.h>
#include <sys/wait.h>
#include <unistd.h>

#include <fstream>
#include <iostream>
#include <thread>
#include <vector>

static void (*read_data)(const char *, const char *, void (*)(const char *, size_t));

static std::string content(const char *way, const char *name) {
    static thread_local std::string last;
    read_data(way, name, [](const char *bytes, size_t size) { last.assign(bytes, size); });
    return last;
}

static void read_again(const char *name, const std::string &expected) {
    // More opens than the limit on descriptors that the case sets.
    for (int round = 0; round < 100; round++) {
        if (content("string", name) != expected) _exit(1);
        if (round % 25) continue;
        pid_t child = fork();
        int status;
        if (!child) _exit(content("string", name) != expected);
        if (waitpid(child, &status, 0) != child || status) _exit(1);
    }
}

int main(int count, char **arguments) {
    void *library = dlopen(arguments[1], RTLD_LAZY | RTLD_GLOBAL);
    if (!library) return std::cerr << dlerror() << '\n', 1;
    read_data = reinterpret_cast<decltype(read_data)>(dlsym(library, "read_data"));
    std::string way = arguments[2];
    for (std::string name : std::vector<std::string>(arguments + 3, arguments + count)) {
        if (way == "own") {
            std::cout << std::ifstream(name).rdbuf();
        } else if (way == "each") {
            std::ofstream(name + ".out") << content("string", name.c_str());
        } else if (way == "busy") {
            std::string expected = content("string", name.c_str());
            std::vector<std::thread> threads;
            for (int i = 0; i < 4; i++) threads.emplace_back(read_again, name.c_str(), expected);
            for (auto &thread : threads) thread.join();
            std::cout << expected;
        } else {
            std::cout << content(way.c_str(), name.c_str());
        }
    }
}
