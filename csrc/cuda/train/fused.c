/* Mixed precision for narrow models: laying them out for train_fused.cu, and launching it. */
#include "core/allocator.h"
#include "cuda/train/trainer.h"
#include "ops/tensor.h"

#define WIDEST_HIDDEN ((size_t)128)
#define MOST_BANDS ((size_t)8)
#define SUMMING_WARPS ((size_t)12) /* that a multiprocessor runs at once */

_Static_assert(TACH_PANEL_COLUMNS % TACH_TILE == 0, "the kernel reads each bias in whole tiles");

static tach_cuda_kernel on_chip = TACH_CUDA_KERNEL("train_fused", "tach_train_on_chip");
static tach_cuda_kernel off_chip = TACH_CUDA_KERNEL("train_fused", "tach_train_off_chip");
static tach_cuda_kernel sum_weight_grads =
    TACH_CUDA_KERNEL("train_fused", "tach_train_sum_weight_grads");
static tach_cuda_kernel update_fused = TACH_CUDA_KERNEL("train_update", "tach_train_update_fused");

bool tach_fused_takes(const tach_trainer *host) {
    for (size_t i = 1; i < host->layer_count; i++) {
        if (host->layers[i].inputs > WIDEST_HIDDEN) return false;
    }
    return tach_min(host->layers[0].inputs, host->layers[0].outputs) <= WIDEST_HIDDEN;
}

/* Fills in the layers, and returns the number of tiles of all their weights. */
static size_t describe_layers(const tach_trainer *host, tach_fused_layer *layers,
                              tach_fused_model *model) {
    size_t packed = 0;
    for (size_t i = 0; i < host->layer_count; i++) {
        const tach_layer *layer = &host->layers[i];
        const size_t rows = tach_divide_up(layer->inputs, TACH_TILE),
                     columns = tach_divide_up(layer->outputs, TACH_TILE);
        layers[i] = (tach_fused_layer){
            .inputs = (unsigned)layer->inputs,
            .outputs = (unsigned)layer->outputs,
            .input_tiles = (unsigned)rows,
            .output_tiles = (unsigned)columns,
            .activation = layer->activation,
            .first_piece = model->pieces,
            .weights = (size_t)(layer->weights - host->parameters),
            .bias = (size_t)(layer->bias - host->parameters),
            .packed = packed,
            .in_slab = model->slab_size,
        };
        packed += rows * columns;
        model->pieces += (unsigned)((tach_divide_up(rows, 2) + 1) * tach_divide_up(columns, 2));
        model->slab_size += (rows * TACH_TILE + 1) * columns * TACH_TILE;
    }
    return packed;
}

static unsigned take(unsigned *used, unsigned tiles) { return (*used += tiles) - tiles; }

/* Places each layer's tiles in a band, and returns the band's size in tiles. With `reuses`, a
 * layer's gradient takes the place of the next layer's output, which the backward pass is done with
 * by then. */
static unsigned place_tiles(tach_fused_layer *layers, size_t count, bool reuses) {
    unsigned used = layers[0].input_tiles;
    for (size_t i = 0; i < count; i++) {
        tach_fused_layer *layer = &layers[i];
        const tach_activation activation = layer->activation;
        const bool is_last = i + 1 == count, holds_grad = reuses && i > 0;
        const bool has_slopes = !is_last && activation != TACH_IDENTITY &&
                                activation != TACH_RELU && activation != TACH_SOFTMAX;
        layer->input = i ? layers[i - 1].output : 0;
        layer->output = take(&used, (unsigned)tach_max(is_last ? 0 : layer->output_tiles,
                                                       holds_grad ? layer->input_tiles : 0));
        layer->saved = has_slopes ? take(&used, layer->output_tiles) : layer->output;
        if (holds_grad) layers[i - 1].grad = layer->output;
        if (is_last || !reuses) layer->grad = take(&used, layer->output_tiles);
    }
    return used;
}

/* The gap spreads a warp's eight rows over the banks of shared memory. */
static size_t output_stride(const tach_trainer *host) {
    return tach_round_up(host->layers[host->layer_count - 1].outputs, TACH_TILE) + 4;
}

static size_t shared_bytes(const tach_cuda_trainer *trainer, size_t bands) {
    const size_t band_bytes = (size_t)trainer->fused.band_tiles * TACH_TILE_BYTES +
                              TACH_TILE * output_stride(trainer->host) * sizeof(float);
    return TACH_TRAIN_SCRATCH_BYTES + (trainer->on_chip ? bands * band_bytes : 0);
}

static tach_status launch_update(const tach_cuda_trainer *trainer, const tach_train_update *update,
                                 const float *slabs, unsigned slab_count) {
    const tach_fused_update_parameters p = {*update, trainer->fused, slabs, slab_count,
                                            slab_count > 16 ? 8 : 1};
    const size_t blocks = tach_divide_up(p.model.slab_size, TACH_TRAIN_THREADS / p.sharers) + 1;
    const tach_cuda_grid grid = {blocks, TACH_TRAIN_THREADS, TACH_TRAIN_THREADS * sizeof(float)};
    return tach_cuda_launch(&update_fused, grid, &p, trainer->stream);
}

static size_t cut_halves(tach_cuda_trainer *trainer, size_t tiles) {
    tach_fused_model *model = &trainer->fused;
    tach_cutter cutter = {trainer->halves.data, 0};
    model->layers = tach_cut(&cutter, model->layer_count, sizeof *model->layers);
    model->forward = tach_cut(&cutter, tiles, TACH_TILE_BYTES);
    model->backward = tach_cut(&cutter, tiles, TACH_TILE_BYTES);
    return cutter.bytes;
}

static tach_status lay_out(tach_cuda_trainer *trainer, tach_fused_layer *layers) {
    tach_fused_model *model = &trainer->fused;
    const size_t count = trainer->host->layer_count;
    const size_t tiles = describe_layers(trainer->host, layers, model);
    model->layer_count = (unsigned)count;
    /* With fewer rows in a group, adding to the slabs would cost more than keeping the tiles. */
    trainer->on_chip = true;
    model->band_tiles = place_tiles(layers, count, true);
    if (shared_bytes(trainer, MOST_BANDS) > tach_gpu.shared_bytes) {
        trainer->on_chip = false;
        model->band_tiles = place_tiles(layers, count, false);
    }
    TACH_TRY(tach_cuda_resident_blocks(trainer->on_chip ? &on_chip : &off_chip, TACH_TRAIN_THREADS,
                                       shared_bytes(trainer, MOST_BANDS),
                                       &trainer->resident_blocks));
    TACH_TRY(tach_cuda_allocate(cut_halves(trainer, tiles), trainer->stream, &trainer->halves));
    cut_halves(trainer, tiles);
    TACH_TRY(
        tach_cuda_upload((void *)model->layers, layers, count * sizeof *layers, trainer->stream));
    return launch_update(trainer, &(tach_train_update){.parameters = trainer->parameters}, NULL, 0);
}

tach_status tach_fused_prepare(tach_cuda_trainer *trainer) {
    tach_fused_layer *layers = tach_allocate(trainer->host->layer_count, sizeof *layers);
    if (!layers) return TACH_OUT_OF_MEMORY;
    const tach_status status = lay_out(trainer, layers);
    tach_release(layers);
    return status;
}

static void cut_workspace(const tach_cuda_trainer *trainer, tach_fused_parameters *p,
                          tach_cutter *cutter) {
    const size_t blocks = p->scoring.blocks, bands = p->group_bands;
    p->scoring.block_sums = tach_cut(cutter, blocks, sizeof(tach_train_sums));
    p->slabs = tach_cut(cutter, p->slab_count, p->model.slab_size * sizeof(float));
    if (trainer->on_chip) return;
    p->tiles = tach_cut(cutter, p->groups, bands * p->model.band_tiles * TACH_TILE_BYTES);
    p->outputs = tach_cut(cutter, blocks, bands * TACH_TILE * p->output_stride * sizeof(float));
    p->unscales = tach_cut(cutter, p->groups, sizeof(float));
}

tach_status tach_fused_batch(tach_cuda_trainer *trainer, tach_train_update *update, bool learns) {
    /* A small batch goes in small groups, to reach more multiprocessors. */
    const size_t pairs = tach_divide_up(update->scoring.batch.data.rows, 2 * (size_t)TACH_TILE);
    const size_t bands = tach_min(2 * tach_divide_up(pairs, tach_gpu.multiprocessors), MOST_BANDS);
    const size_t groups = tach_divide_up(pairs, bands / 2),
                 blocks = tach_min(groups, trainer->resident_blocks);
    const size_t summing_slabs = SUMMING_WARPS * tach_gpu.multiprocessors / trainer->fused.pieces;
    const size_t slabs =
        trainer->on_chip ? blocks : tach_min(tach_divide_up(groups, 2), tach_max(summing_slabs, 1));
    tach_fused_parameters p = {
        .model = trainer->fused,
        .scoring = update->scoring,
        .parameters = trainer->parameters,
        .group_bands = (unsigned)bands,
        .output_stride = (unsigned)output_stride(trainer->host),
        .slab_count = learns ? (unsigned)slabs : 0,
        .groups = groups,
    };
    p.scoring.blocks = (unsigned)blocks;
    tach_cutter cutter = {0};
    cut_workspace(trainer, &p, &cutter);
    TACH_TRY(tach_use_workspace(trainer, &cutter));
    cut_workspace(trainer, &p, &cutter);
    update->scoring = p.scoring;

    const tach_cuda_grid grid = {blocks, TACH_TRAIN_THREADS, shared_bytes(trainer, bands)};
    TACH_TRY(tach_cuda_launch(trainer->on_chip ? &on_chip : &off_chip, grid, &p, trainer->stream));
    if (!learns) return TACH_OK;
    if (!trainer->on_chip) {
        const size_t threads = slabs * p.model.pieces * 32;
        const tach_cuda_grid sums = {tach_divide_up(threads, TACH_TRAIN_SUM_THREADS),
                                     TACH_TRAIN_SUM_THREADS, 0};
        TACH_TRY(tach_cuda_launch(&sum_weight_grads, sums, &p, trainer->stream));
    }
    return launch_update(trainer, update, p.slabs, p.slab_count);
}
