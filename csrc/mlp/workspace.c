/* Room for a block of rows on its way through the layers, for each thread that takes blocks. */
#include "core/allocator.h"
#include "core/error.h"
#include "mlp/model.h"

/* Layers read and write two buffers in turn. Both get the widest layer's room, so that the
 * workspace serves any model that is no wider. */
static size_t local_bytes_for(const tach_mlp *mlp) {
    const size_t hidden_layers = mlp->graph->node_count - 1;
    size_t widest = 0;
    for (size_t i = 0; i < hidden_layers; i++)
        widest = tach_max(widest, tach_odd_lines(tach_mlp_layer(mlp, i)->weights.outputs));
    return tach_min(2, hidden_layers) * widest * sizeof(float);
}

tach_status tach_workspace_create(const tach_mlp *mlp, size_t rows_hint, tach_workspace **out) {
    if (out) *out = NULL;
    if (!mlp || !out) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_workspace_create: %s is NULL",
                         mlp ? "out" : "mlp");
    }
    const size_t local_bytes = local_bytes_for(mlp), scratch_bytes = mlp->stage.scratch_bytes;
    const size_t rows = rows_hint > 0 ? tach_min(mlp->stage.block, rows_hint) : mlp->stage.block;
    const size_t lanes = rows > 1 ? (size_t)tach_get_num_threads() : 1;
    tach_lanes locals = {NULL, rows * local_bytes, lanes};
    tach_lanes scratch = {NULL, tach_round_up(rows * scratch_bytes, TACH_CACHE_LINE), lanes};

    const size_t header_bytes = tach_round_up(sizeof(tach_workspace), TACH_CACHE_LINE);
    tach_workspace *ws = tach_allocate(1, header_bytes + lanes * (locals.bytes + scratch.bytes));
    if (!ws) return TACH_OUT_OF_MEMORY;
    locals.start = (char *)ws + header_bytes;
    scratch.start = locals.start + lanes * locals.bytes;
    *ws = (tach_workspace){
        .local_bytes = local_bytes, .scratch_bytes = scratch_bytes, .memory = {locals, scratch}};
    ws->frame = tach_first_frame(ws->bases, &ws->memory, &ws->never_set, false);
    *out = ws;
    return TACH_OK;
}

void tach_workspace_free(tach_workspace *ws) { tach_release(ws); }
