#include "core/result_cache.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <string.h>

#include "core/os/os.h"
#include "core/sizes.h"

#define FIRST_CAPACITY ((size_t)64 << 20)
#define MAX_CAPACITY ((size_t)256 << 20)
#define LARGEST_BLOCK ((size_t)32 << 20)
#define MAX_BLOCKS ((size_t)4096)
/* Smaller blocks would waste too much of their last huge page. */
#define HUGE_PAGES_FROM ((size_t)16 << 20)

typedef struct {
    void *start;
    size_t bytes;
} mapping;

static struct {
    /* A thread that finds it set bypasses the cache. Nobody waits, so a fork cannot deadlock. */
    atomic_flag is_busy;
    size_t count, bytes, capacity;
    /* By class_index: the blocks that were evicted and have not been asked for since. */
    size_t evicted[64 * 8];
    mapping blocks[MAX_BLOCKS]; /* in the order in which they were freed */
} cache = {.is_busy = ATOMIC_FLAG_INIT, .capacity = FIRST_CAPACITY};

static bool try_lock(void) {
    return !atomic_flag_test_and_set_explicit(&cache.is_busy, memory_order_acquire);
}

static void unlock(void) { atomic_flag_clear_explicit(&cache.is_busy, memory_order_release); }

/* Eight sizes to each power of two, so that results of similar sizes share blocks. */
static size_t size_class(size_t bytes) {
    return tach_round_up(bytes, (size_t)1 << (60 - __builtin_clzll(bytes)));
}

static size_t class_index(size_t bytes) {
    const size_t shift = (size_t)(60 - __builtin_clzll(bytes));
    return shift * 8 + (bytes >> shift);
}

static mapping remove_block(size_t index) {
    const mapping block = cache.blocks[index];
    cache.count--;
    cache.bytes -= block.bytes;
    memmove(cache.blocks + index, cache.blocks + index + 1, (cache.count - index) * sizeof block);
    return block;
}

static void unmap(mapping block) { tach_unmap_pages(block.start, block.bytes); }

/* Prefers the block that was freed last, which is the likeliest to be in the CPU's cache. */
static void *reuse(size_t bytes) {
    if (!try_lock()) return NULL;
    void *start = NULL;
    for (size_t i = cache.count; !start && i-- > 0;) {
        if (cache.blocks[i].bytes == bytes) start = remove_block(i).start;
    }
    if (!start && cache.evicted[class_index(bytes)] > 0) {
        cache.evicted[class_index(bytes)]--;
        cache.capacity = tach_min(cache.capacity + bytes, MAX_CAPACITY);
    }
    unlock();
    return start;
}

static void *map(size_t bytes) {
    /* Faulting small pages in all at once takes about half as long as one at a time. */
    void *start = tach_map_pages(bytes, bytes < HUGE_PAGES_FROM);
    if (start && bytes >= HUGE_PAGES_FROM) tach_prefer_huge_pages(start, bytes);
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
    if (block.bytes > LARGEST_BLOCK || !try_lock()) {
        unmap(block);
        return;
    }
    while (cache.count == MAX_BLOCKS || cache.bytes + block.bytes > cache.capacity) {
        cache.evicted[class_index(cache.blocks[0].bytes)]++;
        unmap(remove_block(0));
    }
    cache.blocks[cache.count++] = block;
    cache.bytes += block.bytes;
    unlock();
}

const tach_allocator tach_result_cache = {allocate_block, release_block, NULL};

void tach_empty_result_cache(void) {
    if (!try_lock()) return;
    while (cache.count > 0) unmap(remove_block(cache.count - 1));
    cache.capacity = FIRST_CAPACITY;
    memset(cache.evicted, 0, sizeof cache.evicted);
    unlock();
}
