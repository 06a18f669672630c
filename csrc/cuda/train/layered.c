/* Runs a batch layer by layer. This serves any model in float32, and wide ones in mixed precision.
 */
#include "cuda/product/product.h"
#include "cuda/train/trainer.h"
#include "ops/tensor.h"
#include "tensortach/cuda_ops.h"

#define LOSS_BLOCKS_EACH ((size_t)4) /* for each multiprocessor */

static tach_cuda_kernel gather = TACH_CUDA_KERNEL("train_layered", "tach_train_gather");
static tach_cuda_kernel loss = TACH_CUDA_KERNEL("train_layered", "tach_train_loss");
static tach_cuda_kernel scale_grads = TACH_CUDA_KERNEL("train_layered", "tach_train_scale_grads");
static tach_cuda_kernel update_layered =
    TACH_CUDA_KERNEL("train_update", "tach_train_update_layered");

typedef struct {
    const tach_cuda_trainer *trainer;
    bool in_half;
    size_t rows;
    const float *x;
    float *gathered;
    float *values; /* for each layer its output, after what its activation's gradient needs */
    float *grads[2];
    float *parameter_grads;
    uint16_t *half_inputs; /* for each layer */
    uint16_t *half_grad;
    tach_layered_loss_parameters loss;
} layered_batch;

/* Rows are padded, which keeps each array aligned for cuBLASLt. */
static size_t padded(size_t width) { return tach_round_up(width, TACH_PANEL_COLUMNS); }

static size_t value_width(const tach_layer *layer) {
    return padded(layer->outputs) * (tach_saves_input(layer->activation) ? 2 : 1);
}

static size_t input_width(const tach_trainer *host) {
    size_t total = 0;
    for (size_t i = 0; i < host->layer_count; i++) total += padded(host->layers[i].inputs);
    return total;
}

static void cut_workspace(layered_batch *batch, bool learns, tach_cutter *cutter) {
    const tach_trainer *host = batch->trainer->host;
    tach_train_scoring *scoring = &batch->loss.scoring;
    const size_t rows = batch->rows, learnt = learns ? rows : 0,
                 width = tach_batch_grad_width(host);
    batch->gathered =
        tach_cut(cutter, scoring->batch.order ? rows : 0, host->layers[0].inputs * sizeof(float));
    batch->values = tach_cut(cutter, rows, tach_batch_value_width(host) * sizeof(float));
    for (size_t i = 0; i < 2; i++)
        batch->grads[i] = tach_cut(cutter, learnt, width * sizeof(float));
    batch->parameter_grads =
        tach_cut(cutter, learns, tach_parameter_count(batch->trainer) * sizeof(float));
    scoring->block_sums = tach_cut(cutter, scoring->blocks, sizeof(tach_train_sums));
    batch->loss.block_largest = tach_cut(cutter, scoring->blocks, sizeof(float));
    if (!batch->in_half) return;
    batch->half_inputs = tach_cut(cutter, rows, input_width(host) * sizeof(uint16_t));
    batch->half_grad = tach_cut(cutter, learnt, width * sizeof(uint16_t));
    batch->loss.unscale = tach_cut(cutter, 1, sizeof(float));
}

static size_t offset_of(const layered_batch *batch, const float *parameter) {
    return (size_t)(parameter - batch->trainer->host->parameters);
}

static const void *weights_of(const layered_batch *batch, const tach_layer *layer) {
    const size_t offset = offset_of(batch, layer->weights);
    if (batch->in_half) return (const uint16_t *)batch->trainer->halves.data + offset;
    return batch->trainer->parameters + offset;
}

static tach_cuda_matrix as_is(const void *values, size_t columns) {
    return (tach_cuda_matrix){values, columns, 1, 0};
}

static tach_cuda_matrix transposed(const void *values, size_t columns) {
    return (tach_cuda_matrix){values, 1, columns, 0};
}

static tach_status multiply(const layered_batch *batch, tach_cuda_product product) {
    product.half_inputs = batch->in_half;
    product.y_stride = product.columns;
    return tach_cuda_multiply(&product, batch->trainer->stream);
}

static float *output_in(float *values, const tach_layer *layer, size_t rows) {
    return values + rows * (value_width(layer) - padded(layer->outputs));
}

/* The last layer's activation is left to the loss kernel. */
static tach_status forward(layered_batch *batch) {
    const tach_trainer *host = batch->trainer->host;
    tach_cuda_stream stream = batch->trainer->stream;
    const size_t rows = batch->rows;
    tach_tensor x = tach_matrix_view(batch->x, rows, host->layers[0].inputs);
    float *values = batch->values;
    for (size_t i = 0, half_at = 0; i < host->layer_count; i++) {
        const tach_layer *layer = &host->layers[i];
        const bool is_last = i + 1 == host->layer_count;
        const bool apart = is_last || tach_saves_input(layer->activation);
        uint16_t *halves = batch->in_half ? batch->half_inputs + half_at : NULL;
        if (halves) TACH_TRY(tach_cuda_to_half(&x, halves, stream));
        const tach_cuda_product product = {
            rows,
            layer->outputs,
            layer->inputs,
            .a = as_is(halves ? (const void *)halves : x.values, layer->inputs),
            .b = as_is(weights_of(batch, layer), layer->outputs),
            .bias = batch->trainer->parameters + offset_of(batch, layer->bias),
            .activation = apart ? TACH_IDENTITY : layer->activation,
            .y = values,
        };
        TACH_TRY(multiply(batch, product));
        if (is_last) break;
        const tach_tensor sums = tach_matrix_view(values, rows, layer->outputs);
        x = tach_matrix_view(output_in(values, layer, rows), rows, layer->outputs);
        if (apart) TACH_TRY(tach_cuda_activate(layer->activation, &sums, &x, stream));
        values += rows * value_width(layer);
        half_at += rows * padded(layer->inputs);
    }
    batch->loss.outputs = values;
    return TACH_OK;
}

/* Computes the gradients of a layer's parameters, and of its input unless `x_grad` is NULL. */
static tach_status layer_backward(const layered_batch *batch, const tach_layer *layer,
                                  const void *x, const tach_tensor *grad, void *x_grad) {
    tach_cuda_stream stream = batch->trainer->stream;
    const size_t rows = batch->rows, inputs = layer->inputs, outputs = layer->outputs;
    tach_tensor bias_grad =
        tach_matrix_view(batch->parameter_grads + offset_of(batch, layer->bias), 1, outputs);
    TACH_TRY(tach_cuda_reduce(TACH_SUM, grad, &bias_grad, stream));
    if (batch->in_half) TACH_TRY(tach_cuda_to_half(grad, batch->half_grad, stream));
    const tach_cuda_matrix factor =
        as_is(batch->in_half ? (void *)batch->half_grad : grad->values, outputs);
    float *weight_grad = batch->parameter_grads + offset_of(batch, layer->weights);
    TACH_TRY(multiply(batch, (tach_cuda_product){inputs, outputs, rows, .a = transposed(x, inputs),
                                                 .b = factor, .y = weight_grad}));
    if (!x_grad) return TACH_OK;
    const tach_cuda_matrix weights = transposed(weights_of(batch, layer), outputs);
    return multiply(
        batch, (tach_cuda_product){rows, inputs, outputs, .a = factor, .b = weights, .y = x_grad});
}

static tach_status backward(const layered_batch *batch) {
    const tach_trainer *host = batch->trainer->host;
    const size_t rows = batch->rows;
    float *values = batch->loss.outputs;
    size_t half_at = rows * input_width(host);
    tach_tensor grad = tach_matrix_view(values, rows, batch->loss.scoring.outputs);
    for (size_t i = host->layer_count - 1; i > 0; i--) {
        const tach_layer *layer = &host->layers[i], *before = layer - 1;
        values -= rows * value_width(before);
        half_at -= rows * padded(layer->inputs);
        const void *x = batch->in_half ? (void *)(batch->half_inputs + half_at)
                                       : output_in(values, before, rows);
        TACH_TRY(layer_backward(batch, layer, x, &grad, batch->grads[i % 2]));
        grad = tach_matrix_view(batch->grads[i % 2], rows, layer->inputs);
        if (before->activation == TACH_IDENTITY) continue;
        const tach_tensor saved = tach_matrix_view(values, rows, layer->inputs);
        TACH_TRY(tach_cuda_activate_backward(before->activation, &saved, &grad, &grad,
                                             batch->trainer->stream));
    }
    const void *x = batch->in_half ? (const void *)batch->half_inputs : batch->x;
    return layer_backward(batch, host->layers, x, &grad, NULL);
}

static tach_status learn(const layered_batch *batch, const tach_train_update *update) {
    const tach_cuda_trainer *trainer = batch->trainer;
    const size_t count = tach_parameter_count(trainer);
    if (batch->in_half) {
        const tach_cuda_grid grid = {update->scoring.blocks, TACH_TRAIN_THREADS,
                                     TACH_TRAIN_SCRATCH_BYTES};
        TACH_TRY(tach_cuda_launch(&scale_grads, grid, &batch->loss, trainer->stream));
    }
    /* The gaps between the layers' arrays must stay zero. */
    TACH_TRY(tach_cuda_zero(batch->parameter_grads, count * sizeof(float), trainer->stream));
    TACH_TRY(backward(batch));
    const tach_layered_update_parameters p = {
        *update, batch->parameter_grads,     batch->loss.unscale, trainer->halves.data,
        count,   trainer->host->weight_count};
    tach_cuda_grid grid = tach_cuda_spread(count);
    grid.blocks++;
    return tach_cuda_launch(&update_layered, grid, &p, trainer->stream);
}

tach_status tach_layered_batch(tach_cuda_trainer *trainer, tach_train_update *update, bool learns) {
    const tach_train_batch *given = &update->scoring.batch;
    const size_t rows = given->data.rows, inputs = trainer->host->layers[0].inputs;
    const size_t blocks = tach_min(tach_divide_up(rows, TACH_TRAIN_THREADS / TACH_TRAIN_LOSS_LANES),
                                   LOSS_BLOCKS_EACH * tach_gpu.multiprocessors);
    update->scoring.blocks = (unsigned)blocks;
    layered_batch batch = {trainer, trainer->precision == TACH_FLOAT16, rows, given->data.x,
                           .loss.scoring = update->scoring};
    tach_cutter cutter = {0};
    cut_workspace(&batch, learns, &cutter);
    TACH_TRY(tach_use_workspace(trainer, &cutter));
    cut_workspace(&batch, learns, &cutter);
    update->scoring = batch.loss.scoring;

    if (given->order) {
        const tach_gather_parameters p = {*given, inputs, batch.gathered};
        TACH_TRY(tach_cuda_launch(&gather, tach_cuda_spread(rows * inputs), &p, trainer->stream));
        batch.x = batch.gathered;
    }
    TACH_TRY(forward(&batch));
    const tach_cuda_grid grid = {blocks, TACH_TRAIN_THREADS, TACH_TRAIN_SCRATCH_BYTES};
    TACH_TRY(tach_cuda_launch(&loss, grid, &batch.loss, trainer->stream));
    return learns ? learn(&batch, update) : TACH_OK;
}

tach_status tach_layered_prepare(tach_cuda_trainer *trainer) {
    const tach_tensor all = tach_vector_view(trainer->parameters, tach_parameter_count(trainer));
    TACH_TRY(
        tach_cuda_allocate_items(all.size, sizeof(uint16_t), trainer->stream, &trainer->halves));
    return tach_cuda_to_half(&all, trainer->halves.data, trainer->stream);
}
