#include "core/result_cache.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>
#include <sys/mman.h>

#include "core/sizes.h"

#define CAPACITY_BYTES ((size_t)64 << 20)
#define MAX_BLOCKS ((size_t)1024)
/* Smaller blocks would waste too much of their last huge page. */
#define HUGE_PAGES_FROM ((size_t)16 << 20)

typedef struct {
    void *start;
    size_t bytes;
} mapping;

static struct {
    /* A thread that finds it set bypasses the cache. Nobody waits, so a fork cannot deadlock. */
    atomic_flag is_busy;
    size_t count, bytes;
    mapping blocks[MAX_BLOCKS]; /* in the order in which they were freed */
} cache = {.is_busy = ATOMIC_FLAG_INIT};

static bool try_lock(void) {
    return !atomic_flag_test_and_set_explicit(&cache.is_busy, memory_order_acquire);
}

static void unlock(void) { atomic_flag_clear_explicit(&cache.is_busy, memory_order_release); }

/* Eight sizes to each power of two, so that results of similar sizes share blocks. */
static size_t size_class(size_t bytes) {
    return tach_round_up(bytes, (size_t)1 << (60 - __builtin_clzll(bytes)));
}

static mapping remove_block(size_t index) {
    const mapping block = cache.blocks[index];
    cache.count--;
    cache.bytes -= block.bytes;
    memmove(cache.blocks + index, cache.blocks + index + 1, (cache.count - index) * sizeof block);
    return block;
}

static void unmap(mapping block) { (void)munmap(block.start, block.bytes); }

/* Prefers the block that was freed last, which is the likeliest to be in the CPU's cache. */
static void *reuse(size_t bytes) {
    if (!try_lock()) return NULL;
    void *start = NULL;
    for (size_t i = cache.count; !start && i-- > 0;) {
        if (cache.blocks[i].bytes == bytes) start = remove_block(i).start;
    }
    unlock();
    return start;
}

static void *map(size_t bytes) {
    void *start = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (start == MAP_FAILED) return NULL; // NOLINT(performance-no-int-to-ptr)
    if (bytes >= HUGE_PAGES_FROM) (void)madvise(start, bytes, MADV_HUGEPAGE);
    return start;
}

static void *allocate_block(void *context, size_t wanted, size_t alignment) {
    (void)context;
    (void)alignment;
    const size_t bytes = size_class(wanted);
    void *start = reuse(bytes);
    if (!start) start = map(bytes);
    if (start) return start;
    tach_empty_result_cache();
    return map(bytes);
}

static void release_block(void *context, void *start, size_t wanted) {
    (void)context;
    const mapping block = {start, size_class(wanted)};
    if (block.bytes > CAPACITY_BYTES / 2 || !try_lock()) {
        unmap(block);
        return;
    }
    while (cache.count == MAX_BLOCKS || cache.bytes + block.bytes > CAPACITY_BYTES)
        unmap(remove_block(0));
    cache.blocks[cache.count++] = block;
    cache.bytes += block.bytes;
    unlock();
}

const tach_allocator tach_result_cache = {allocate_block, release_block, NULL};

void tach_empty_result_cache(void) {
    if (!try_lock()) return;
    while (cache.count > 0) unmap(remove_block(cache.count - 1));
    unlock();
}
