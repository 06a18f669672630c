/* Room for a block of rows on its way through the layers, for each thread that takes blocks. */
#include "core/allocator.h"
#include "core/error.h"
#include "core/pool.h"
#include "kernels/dense.h"
#include "mlp/model.h"

/* Beside cached weights, a block this short keeps its activations in L1. A multiple of every ISA's
 * tile. */
#define CACHED_BLOCK_ROWS ((size_t)48)
/* Very wide layers get shorter blocks, down to one row. */
#define LANE_BUDGET_BYTES ((size_t)32 << 20)

tach_status tach_workspace_create(const tach_mlp *mlp, size_t rows_hint, tach_workspace **out) {
    if (out) *out = NULL;
    if (!mlp || !out) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_workspace_create: %s is NULL",
                         mlp ? "out" : "mlp");
    }
    const tach_row_needs needs = mlp->needs;
    const size_t buffers = tach_min(2, mlp->layer_count - 1);
    const size_t row_bytes = buffers * needs.hidden_stride * sizeof(float) + needs.scratch_bytes;
    size_t rows = mlp->weight_bytes <= TACH_CACHED_WEIGHT_BYTES ? CACHED_BLOCK_ROWS
                                                                : TACH_STREAMED_BLOCK_ROWS;
    rows = tach_min(rows, tach_max(1, LANE_BUDGET_BYTES / tach_max(1, row_bytes)));
    if (rows_hint > 0) rows = tach_min(rows, rows_hint);
    const size_t lanes = rows > 1 ? (size_t)tach_get_num_threads() : 1;

    const size_t header_bytes = tach_round_up(sizeof(tach_workspace), TACH_CACHE_LINE);
    const size_t lane_bytes = tach_round_up(rows * row_bytes, TACH_CACHE_LINE);
    tach_workspace *ws = tach_allocate(1, header_bytes + lanes * lane_bytes);
    if (!ws) return TACH_OUT_OF_MEMORY;
    *ws = (tach_workspace){
        .room = needs,
        .block_rows = rows,
        .lane_count = lanes,
        .lane_bytes = lane_bytes,
        .buffer_count = buffers,
        .buffer_bytes = rows * needs.hidden_stride * sizeof(float),
        .lanes = (char *)ws + header_bytes,
    };
    *out = ws;
    return TACH_OK;
}

void tach_workspace_free(tach_workspace *ws) { tach_release(ws); }
