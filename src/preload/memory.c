// An allocator that takes no lock and works between vfork and exec.
//
// A child of vfork shares its parent's memory, and cannot free anything once its exec has succeeded. So each block
// records the thread that holds it, and is used again when that thread is gone. Blocks are never unmapped, and there are
// about as many as there were children alive at one time.

#include <errno.h>
#include <sys/mman.h>

#include "preload.h"

// Only touched pages cost memory, and blocks of one size can serve nearly every call.
enum { MIN_BLOCK_SIZE = 256 << 10 };

enum { NO_OWNER = 0, UNKNOWN_OWNER = -1 };

struct block {
    struct block *next;
    size_t size;
    int owner;
} __attribute__((aligned(16)));

// In .bss, this would cost every process one more mapping.
__attribute__((section(".data"))) static struct block *blocks;

// A child that starts a PID namespace sees no parent. Its thread IDs mean nothing to those that share its memory.
static int own_id(void) { return syscall(SYS_getppid) ? syscall(SYS_gettid) : UNKNOWN_OWNER; }

static bool try_to_take(struct block *block, int id) {
    int owner = __atomic_load_n(&block->owner, __ATOMIC_RELAXED);
    bool is_free = owner == NO_OWNER || (owner > 0 && id > 0 && syscall(SYS_kill, owner, 0) < 0 && errno == ESRCH);
    return is_free && __atomic_compare_exchange_n(&block->owner, &owner, id, false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static struct block *add_block(size_t size, int id) {
#ifdef SYS_mmap2
    const long number = SYS_mmap2;
#else
    const long number = SYS_mmap;
#endif
    struct block *block = (void *)syscall(number, 0L, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1L, 0L);
    if (block == MAP_FAILED) return NULL;
    block->size = size;
    block->owner = id;
    block->next = __atomic_load_n(&blocks, __ATOMIC_RELAXED);
    while (!__atomic_compare_exchange_n(&blocks, &block->next, block, true, __ATOMIC_RELEASE, __ATOMIC_RELAXED)) {}
    return block;
}

void *fatlink_allocate(size_t size) {
    int saved_errno = errno, id = own_id();
    size_t block_size = MIN_BLOCK_SIZE;
    while (block_size - sizeof(struct block) < size) block_size *= 2;
    struct block *block = __atomic_load_n(&blocks, __ATOMIC_ACQUIRE);
    while (block && !(block->size >= block_size && try_to_take(block, id))) block = block->next;
    if (!block) block = add_block(block_size, id);
    errno = saved_errno;
    return block ? block + 1 : NULL;
}

void fatlink_free(void *memory) {
    if (memory) __atomic_store_n(&((struct block *)memory - 1)->owner, NO_OWNER, __ATOMIC_RELEASE);
}

void fatlink_keep(void *memory) { __atomic_store_n(&((struct block *)memory - 1)->owner, UNKNOWN_OWNER, __ATOMIC_RELAXED); }
