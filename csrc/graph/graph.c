/* A graph's memory: many small parts that are all freed together. */
#include "graph/graph.h"

#include <string.h>

#include "core/allocator.h"
#include "core/error.h"
#include "kernels/table.h"
#include "profiler/nvtx.h"

#define CHUNK_BYTES ((size_t)4096)

struct tach_graph_block {
    tach_graph_block *next;
    void *memory;
};

const char *const tach_dtype_names[] = {"float32", "int32", "int64", "bool",
                                        "float16", "int8",  "uint8"};

tach_status tach_graph_new(tach_precision precision, tach_graph **out) {
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_active_kernels(&kernels));
    (void)tach_nvtx_attach();
    *out = tach_allocate(1, sizeof **out);
    if (!*out) return TACH_OUT_OF_MEMORY;
    **out = (tach_graph){.precision = precision, .padding_mask = TACH_ABSENT};
    return TACH_OK;
}

void tach_graph_free(tach_graph *graph) {
    if (!graph) return;
    /* Each entry lies in its own chunk or in an older one, which comes later in the list. */
    for (tach_graph_block *block = graph->blocks; block;) {
        const tach_graph_block freed = *block;
        tach_release(freed.memory);
        block = freed.next;
    }
    tach_release(graph);
}

static bool add_chunk(tach_graph *graph) {
    tach_graph_block *chunk = tach_allocate(1, CHUNK_BYTES);
    if (!chunk) return false;
    memset(chunk, 0, CHUNK_BYTES);
    *chunk = (tach_graph_block){graph->blocks, chunk};
    graph->blocks = chunk;
    graph->spare = (char *)(chunk + 1);
    graph->spare_bytes = CHUNK_BYTES - sizeof *chunk;
    return true;
}

static void *cut_from_chunk(tach_graph *graph, size_t bytes) {
    const size_t alignment = bytes >= TACH_CACHE_LINE ? TACH_CACHE_LINE : sizeof(int64_t);
    bytes = tach_round_up(tach_max(bytes, 1), sizeof(int64_t));
    if (graph->spare_bytes < bytes + alignment && !add_chunk(graph)) return NULL;
    /* A chunk ends on a cache line. */
    const size_t skipped = graph->spare_bytes % alignment;
    char *part = graph->spare + skipped;
    graph->spare = part + bytes;
    graph->spare_bytes -= skipped + bytes;
    return part;
}

tach_status tach_graph_adopt(tach_graph *graph, void *block) {
    tach_graph_block *entry = cut_from_chunk(graph, sizeof *entry);
    if (!entry) {
        tach_release(block);
        return TACH_OUT_OF_MEMORY;
    }
    *entry = (tach_graph_block){graph->blocks, block};
    graph->blocks = entry;
    return TACH_OK;
}

void *tach_graph_allocate(tach_graph *graph, size_t count, size_t size) {
    if (count <= CHUNK_BYTES && size <= CHUNK_BYTES && count * size <= CHUNK_BYTES / 4)
        return cut_from_chunk(graph, count * size);
    void *block = tach_allocate(count, size);
    if (!block || tach_graph_adopt(graph, block) != TACH_OK) return NULL;
    return memset(block, 0, count * size);
}
