#include "core/result_cache.h"

#include <stdatomic.h>
#include <stdbool.h>
#include <stdint.h>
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
    char *start;
    size_t bytes;
} mapping;

static struct {
    /* A thread that finds it set bypasses the cache. Nobody waits, so a fork cannot deadlock. */
    atomic_flag is_busy;
    size_t count, bytes, capacity;
    size_t evicted;             /* bytes that were evicted and have not been needed since */
    mapping blocks[MAX_BLOCKS]; /* in the order in which they were freed; no two touch */
} cache = {.is_busy = ATOMIC_FLAG_INIT, .capacity = FIRST_CAPACITY};

static bool try_lock(void) {
    return !atomic_flag_test_and_set_explicit(&cache.is_busy, memory_order_acquire);
}

static void unlock(void) { atomic_flag_clear_explicit(&cache.is_busy, memory_order_release); }

static mapping remove_block(size_t index) {
    const mapping block = cache.blocks[index];
    cache.count--;
    cache.bytes -= block.bytes;
    memmove(cache.blocks + index, cache.blocks + index + 1, (cache.count - index) * sizeof block);
    return block;
}

static void unmap(mapping block) { tach_unmap_pages(block.start, block.bytes); }

static mapping take_from(size_t index, size_t bytes) {
    mapping *block = &cache.blocks[index];
    if (bytes >= block->bytes) return remove_block(index);
    block->bytes -= bytes;
    cache.bytes -= bytes;
    return (mapping){block->start + block->bytes, bytes};
}

/* Cuts from the smallest block that fits. Among equals, the one that was freed last is the
 * likeliest to be in the CPU's cache. */
static void *reuse(size_t bytes) {
    if (!try_lock()) return NULL;
    size_t best = 0, best_bytes = SIZE_MAX;
    for (size_t i = cache.count; best_bytes != bytes && i-- > 0;) {
        if (cache.blocks[i].bytes >= bytes && cache.blocks[i].bytes < best_bytes) {
            best = i;
            best_bytes = cache.blocks[i].bytes;
        }
    }
    void *start = best_bytes == SIZE_MAX ? NULL : take_from(best, bytes).start;
    if (!start && bytes <= LARGEST_BLOCK) {
        const size_t missed = tach_min(bytes, cache.evicted);
        cache.evicted -= missed;
        cache.capacity = tach_min(cache.capacity + missed, MAX_CAPACITY);
    }
    unlock();
    return start;
}

/* Joins the block with its free neighbors, so that results of any size can share the pages. */
static void keep(mapping block) {
    for (size_t i = cache.count; i-- > 0;) {
        const mapping other = cache.blocks[i];
        const bool is_before = other.start + other.bytes == block.start;
        if (!is_before && block.start + block.bytes != other.start) continue;
        remove_block(i);
        block = (mapping){is_before ? other.start : block.start, block.bytes + other.bytes};
    }
    if (cache.count == MAX_BLOCKS) unmap(remove_block(0));
    cache.blocks[cache.count++] = block;
    cache.bytes += block.bytes;
    while (cache.bytes > cache.capacity) {
        const mapping oldest = take_from(0, cache.bytes - cache.capacity);
        cache.evicted += oldest.bytes;
        unmap(oldest);
    }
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
    const size_t bytes = tach_round_up(wanted, tach_page_size());
    void *start = reuse(bytes);
    if (!start) start = map(bytes);
    if (start) return start;
    tach_empty_result_cache();
    return map(bytes);
}

static void release_block(void *context, void *start, size_t wanted) {
    (void)context;
    const mapping block = {start, tach_round_up(wanted, tach_page_size())};
    if (block.bytes > LARGEST_BLOCK || !try_lock()) {
        unmap(block);
        return;
    }
    keep(block);
    unlock();
}

const tach_allocator tach_result_cache = {allocate_block, release_block, NULL};

void tach_empty_result_cache(void) {
    if (!try_lock()) return;
    while (cache.count > 0) unmap(remove_block(cache.count - 1));
    cache.capacity = FIRST_CAPACITY;
    cache.evicted = 0;
    unlock();
}
