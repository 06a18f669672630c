// The embedding lookup, and its gradient, which is summed in a fixed order. The rows of an id are
// summed within each chunk first, so that a frequent id does not keep one block busy for long.
#include "cuda/kernels/embedding.h"
#include "cuda/kernels/rows.cuh"

TACH_KERNEL(tach_look_up, tach_embedding_parameters, TACH_ROW_THREADS, 6) {
    const Row row = own_row(p.rows);
    if (!row.width) return;
    const size_t id = size_t(p.ids[row.index]);
    float *y = p.y + row.index * row.width;
    FOR_OWN_COLUMNS(c, row) y[c] = id < p.table_rows ? p.table[id * row.width + c] : NAN;
}

// Each block takes one chunk.
TACH_KERNEL(tach_link_ids, tach_embedding_backward_parameters, TACH_ID_CHUNK, 4) {
    const size_t first = size_t(blockIdx.x) * TACH_ID_CHUNK;
    const unsigned count = unsigned(min(size_t(TACH_ID_CHUNK), p.count - first));
    const unsigned own = threadIdx.x;
    if (own >= count) return;
    const int64_t *ids = p.ids + first, id = ids[own];
    tach_id_link link = {size_t(id) < p.table_rows, 0};
    for (unsigned other = count; other-- > 0;) {
        const bool same = ids[other] == id;
        if (same && other > own) link.next = uint8_t(other - own);
        if (same && other < own) link.leads = false;
    }
    p.links[first + own] = link;
}

TACH_KERNEL(tach_sum_linked_rows, tach_embedding_backward_parameters, 256, 6) {
    const size_t width = p.width;
    for (size_t item = grid_index(); item < p.count * width; item += grid_size()) {
        size_t row = item / width, at = item;
        if (!p.links[row].leads) continue;
        float sum = p.grad[at];
        while (const unsigned step = p.links[row].next) {
            row += step;
            at += step * width;
            sum += p.grad[at];
        }
        p.chunk_sums[item] = sum;
    }
}

// Each block owns some rows of the table, and goes through the chunks in order. Within a chunk only
// each id's first row is added, so their order does not matter.
TACH_KERNEL(tach_add_chunk_sums, tach_embedding_backward_parameters, TACH_ID_CHUNK, 4) {
    unsigned *found = shared_memory<unsigned>(), *places = found + 1;
    const size_t width = p.width;
    if (threadIdx.x == 0) *found = 0;
    unsigned found_before = 0; // the count runs on from chunk to chunk
    __syncthreads();
    for (size_t first = 0; first < p.count; first += TACH_ID_CHUNK) {
        const size_t own = first + threadIdx.x;
        if (own < p.count && p.links[own].leads && size_t(p.ids[own]) % gridDim.x == blockIdx.x) {
            places[atomicAdd(found, 1u) - found_before] = threadIdx.x;
        }
        __syncthreads();
        const unsigned count = *found - found_before;
        found_before += count;
        for (size_t item = threadIdx.x; item < count * width; item += TACH_ID_CHUNK) {
            const size_t row = first + places[item / width], column = item % width;
            p.table_grad[size_t(p.ids[row]) * width + column] += p.chunk_sums[row * width + column];
        }
        __syncthreads();
    }
}
