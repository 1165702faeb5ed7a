// Finds and reads the file that a call would start. These are bare system calls, since other interposers replace the
// C library's functions, and not all of those are safe after vfork.

#include <fcntl.h>
#include <sys/uio.h>

#include "preload.h"

// The kernel's own limit on symbolic links in a path.
enum { MAX_LINKS = 40 };

// The search for a descriptor ends after this many unused numbers in a row.
enum { MAX_DESCRIPTOR_GAP = 8 };

bool fatlink_can(const char *path, int mode) { return syscall(SYS_faccessat, AT_FDCWD, path, mode) == 0; }

bool fatlink_is_executable(struct launch *launch, const char *path) {
    file_status *status = &launch->status;
    if (syscall(SYS_STAT_AT, AT_FDCWD, path, status, AT_SYMLINK_NOFOLLOW) < 0) return false;
    launch->is_link = S_ISLNK(status->st_mode);
    if (launch->is_link && syscall(SYS_STAT_AT, AT_FDCWD, path, status, 0) < 0) return false;
    return S_ISREG(status->st_mode) && status->st_mode & 0111;
}

// Predicts which file execvp will take. The C library still does the search that counts.
static const char *find_on_path(struct launch *launch, const char *name) {
    const char *rest = value_of(environ, "PATH=");
    if (!rest) rest = &_dl_debug_addr ? "/usr/local/bin:/bin:/usr/bin" : "/bin:/usr/bin";
    for (size_t name_size = length(name);; rest++) {
        const char *directory = rest;
        while (*rest && *rest != ':') rest++;
        if ((size_t)(rest - directory) + name_size + 2 <= PATH_MAX) {
            char *end = launch->found;
            while (directory < rest) *end++ = *directory++;
            put(end > launch->found ? put(end, "/") : end, name);
            if (fatlink_is_executable(launch, launch->found) && fatlink_can(launch->found, X_OK)) return launch->found;
        }
        if (!*rest) return NULL;
    }
}

// Returns a path that needs no descriptor, since exec may close that.
static const char *join_to_descriptor(struct launch *launch, unsigned directory, const char *path) {
    char *digits = put(launch->link_target, "/proc/self/fd/"), *end = digits + 1;
    for (unsigned rest = directory; rest > 9; rest /= 10) end++;
    *end = 0;
    for (unsigned rest = directory; end > digits; rest /= 10) *--end = '0' + rest % 10;
    long size = syscall(SYS_readlinkat, AT_FDCWD, launch->link_target, launch->found, PATH_MAX);
    if (size <= 0 || size + length(path) + 2 > PATH_MAX) return NULL;
    put(put(launch->found + size, *path ? "/" : ""), path);
    return launch->found;
}

static void follow_links(struct launch *launch) {
    char *path = launch->resolved, *target = launch->link_target;
    for (int links = 0; links < MAX_LINKS; links++) {
        long size = syscall(SYS_readlinkat, AT_FDCWD, path, target, PATH_MAX - 1);
        if (size <= 0) return;
        target[size] = 0;
        size_t kept = target[0] == '/' ? 0 : (size_t)(file_name(path) - path);
        if (kept + size >= PATH_MAX) return;
        put(path + kept, target);
    }
}

void fatlink_locate(struct launch *launch, int directory, const char *path, bool search_path) {
    if (search_path && file_name(path) == path) {
        path = find_on_path(launch, path);
    } else {
        if (path[0] != '/' && directory != AT_FDCWD) path = join_to_descriptor(launch, directory, path);
        if (path && (length(path) >= PATH_MAX || !fatlink_is_executable(launch, path))) path = NULL;
    }
    launch->path = path;
    put(launch->resolved, path ? path : "");
    if (path && launch->is_link) follow_links(launch);
}

// Closing any descriptor of a file releases the process's POSIX locks on it, and opening one breaks a lease. A caller
// with either has the file open, so its descriptor is borrowed.
struct reader fatlink_open(struct launch *launch, const char *path) {
    const file_status *wanted = &launch->status, *other = &launch->other_status;
    for (int descriptor = 0, gap = 0; gap < MAX_DESCRIPTOR_GAP; descriptor++) {
        gap = syscall(SYS_STAT_AT, descriptor, "", other, AT_EMPTY_PATH) < 0 ? gap + 1 : 0;
        if (gap || other->st_ino != wanted->st_ino || other->st_dev != wanted->st_dev) continue;
        if (!(syscall(SYS_fcntl, descriptor, F_GETFL) & O_PATH)) return (struct reader){descriptor, true};
    }
    return (struct reader){syscall(SYS_openat, AT_FDCWD, path, O_RDONLY | O_CLOEXEC | O_NONBLOCK | O_NOCTTY), false};
}

long fatlink_read(struct reader reader, void *buffer, size_t size, size_t offset) {
    struct iovec part = {buffer, size};
    return syscall(SYS_preadv, reader.descriptor, &part, 1, offset, 0L);
}

void fatlink_close(struct reader reader) {
    if (reader.is_borrowed || reader.descriptor < 0) return;
    // The caller may hold a lock through a descriptor that the search did not reach. One more open descriptor then does
    // less harm than a lost lock.
    struct flock lock = {.l_type = F_WRLCK};
    bool is_locked = syscall(SYS_fcntl, reader.descriptor, F_OFD_GETLK, &lock) == 0 && lock.l_type != F_UNLCK;
    if (is_locked && lock.l_pid == syscall(SYS_getpid)) syscall(SYS_fcntl, reader.descriptor, F_SETFD, 0);
    else syscall(SYS_close, reader.descriptor);
}
