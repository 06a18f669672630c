#include "kernels/dense.h"

/* So many steps of a few panels, and of a block of rows, share the L2 cache. */
#define BLOCK_STEPS ((size_t)1024)

static size_t quantized_row_bytes(const tach_packed *weights) {
    return tach_round_up(weights->inputs, TACH_PANEL_COLUMNS);
}

size_t tach_dense_scratch_bytes(const tach_packed *weights) {
    return weights->precision == TACH_INT8 ? quantized_row_bytes(weights) + sizeof(float) : 0;
}

/* Points `block` at a quantized copy of the job's rows. */
static void quantize_rows(const tach_product_kernels *products, const tach_dense_job *job,
                          tach_block *block) {
    const size_t row_bytes = quantized_row_bytes(job->weights);
    char *bytes = job->scratch;
    float *scales = (float *)(bytes + job->rows * row_bytes);
    for (size_t r = 0; r < job->rows; r++) {
        scales[r] = products->quantize(job->x + r * job->x_stride, job->weights->inputs,
                                       bytes + r * row_bytes);
    }
    block->x = bytes;
    block->x_stride_bytes = row_bytes;
    block->x_scales = scales;
}

static void run_tiles(const tach_product_kernels *products, tach_precision precision,
                      const tach_block *whole) {
    const size_t steps = whole->end_step;
    size_t block_steps = steps;
    if (precision != TACH_INT8 && steps > BLOCK_STEPS) {
        block_steps = tach_divide_up(steps, tach_divide_up(steps, BLOCK_STEPS));
    }
    tach_block block = *whole;
    for (block.first_step = 0; block.first_step < steps; block.first_step = block.end_step) {
        block.end_step = tach_min(block.first_step + block_steps, steps);
        block.activation = block.end_step == steps ? whole->activation : TACH_IDENTITY;
        for (size_t column = 0; column < whole->columns; column += products->tile_columns) {
            block.panels = whole->panels + column / TACH_PANEL_COLUMNS * whole->panel_bytes;
            block.columns = tach_min(products->tile_columns, whole->columns - column);
            block.y = whole->y + column;
            products->tiles(&block);
        }
    }
}

void tach_dense(const tach_kernels *kernels, const tach_dense_job *job) {
    const tach_packed *weights = job->weights;
    const tach_product_kernels *products = kernels->products[weights->precision];
    const bool softmax = job->activation == TACH_SOFTMAX;
    tach_block block = {
        .panels = weights->panels,
        .panel_bytes = weights->panel_bytes,
        .columns = weights->outputs,
        .end_step = weights->steps,
        .rows = job->rows,
        .x = (const char *)job->x,
        .x_stride_bytes = job->x_stride * sizeof(float),
        .y = job->y,
        .y_stride = job->y_stride,
        .activation = softmax ? TACH_IDENTITY : job->activation,
    };
    if (weights->precision == TACH_INT8) quantize_rows(products, job, &block);
    if (job->lone_row) {
        products->row(&block);
    } else {
        run_tiles(products, weights->precision, &block);
    }
    if (softmax) {
        kernels->elementwise->activate(TACH_SOFTMAX, job->y, job->rows, weights->outputs,
                                       job->y_stride);
    }
}
