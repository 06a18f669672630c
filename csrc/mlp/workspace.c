/* Room for one block of rows on its way through the layers. */
#include "core/allocator.h"
#include "core/error.h"
#include "mlp/model.h"

/* Weights up to this size stay in L2, and a small block then keeps its activations in L1. Larger
 * ones are fetched again for each block, so it must be long enough to pay for that. Both blocks
 * are multiples of every ISA's tile. */
#define CACHED_WEIGHT_BYTES ((size_t)512 << 10)
#define CACHED_BLOCK_ROWS ((size_t)48)
#define STREAMED_BLOCK_ROWS ((size_t)264)
/* Very wide layers get shorter blocks, down to one row. */
#define WORKSPACE_BUDGET_BYTES ((size_t)32 << 20)

tach_status tach_workspace_create(const tach_mlp *mlp, size_t rows_hint, tach_workspace **out) {
    if (out) *out = NULL;
    if (!mlp || !out) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_workspace_create: %s is NULL",
                         mlp ? "out" : "mlp");
    }
    const tach_row_needs needs = mlp->needs;
    const size_t buffers = tach_min(2, mlp->layer_count - 1);
    const size_t row_bytes = buffers * needs.hidden_stride * sizeof(float) + needs.scratch_bytes;
    size_t rows =
        mlp->weight_bytes <= CACHED_WEIGHT_BYTES ? CACHED_BLOCK_ROWS : STREAMED_BLOCK_ROWS;
    rows = tach_min(rows, tach_max(1, WORKSPACE_BUDGET_BYTES / tach_max(1, row_bytes)));
    if (rows_hint > 0) rows = tach_min(rows, rows_hint);

    const size_t header_bytes = tach_round_up(sizeof(tach_workspace), TACH_CACHE_LINE);
    tach_workspace *ws = tach_allocate(1, header_bytes + rows * row_bytes);
    if (!ws) return TACH_OUT_OF_MEMORY;
    float *first = (float *)((char *)ws + header_bytes);
    const size_t buffer_values = rows * needs.hidden_stride;
    *ws = (tach_workspace){
        .room = needs,
        .block_rows = rows,
        .hidden = {first, buffers == 2 ? first + buffer_values : NULL},
        .scratch = first + buffers * buffer_values,
    };
    *out = ws;
    return TACH_OK;
}

void tach_workspace_free(tach_workspace *ws) { tach_release(ws); }
