#include "kernels/dense.h"

#include <string.h>

#include "core/pool.h"

/* So many steps of a few panels, and of a block of rows, share the L2 cache. */
#define BLOCK_STEPS ((size_t)1024)

typedef struct {
    const tach_kernels *kernels;
    const tach_product_kernels *products;
    const tach_dense_job *job;
    tach_block whole;
} dense_plan;

static size_t quantized_row_bytes(const tach_packed *weights) {
    return tach_odd_lines(tach_divide_up(2 * weights->inputs, sizeof(float))) * sizeof(float);
}

size_t tach_dense_scratch_bytes(const tach_packed *weights) {
    return tach_dense_quantizes_first(weights)
               ? quantized_row_bytes(weights) + sizeof(tach_quantized_row)
               : 0;
}

bool tach_dense_reads_runs(const tach_packed *weights, size_t run_length) {
    if (weights->by_column) return false;
    return weights->precision == TACH_INT8 ? run_length % TACH_PANEL_COLUMNS == 0
                                           : weights->steps <= BLOCK_STEPS;
}

/* The scratch memory holds all rows' bytes, then a tach_quantized_row for each. */
static tach_quantized_row *quantized_rows(const tach_dense_job *job) {
    return (tach_quantized_row *)((char *)job->scratch +
                                  job->rows * quantized_row_bytes(job->weights));
}

static inline void quantize_from(const tach_product_kernels *products, const tach_dense_job *job,
                                 const float *x, size_t first, size_t end) {
    const size_t row_bytes = quantized_row_bytes(job->weights), runs = tach_max(1, job->runs);
    const size_t count = runs > 1 ? job->weights->inputs / runs : job->weights->inputs;
    for (size_t r = first; r < end; r++, x += job->x_stride) {
        quantized_rows(job)[r] = products->quantize(x, count, runs, job->run_stride,
                                                    (char *)job->scratch + r * row_bytes);
    }
}

void tach_dense_quantize(const tach_kernels *kernels, const tach_dense_job *job, size_t first,
                         size_t end) {
    quantize_from(kernels->products[TACH_INT8], job, job->x, first, end);
}

static void quantize_rows(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const dense_plan *plan = argument;
    quantize_from(plan->products, plan->job, plan->job->x + first * plan->job->x_stride, first,
                  end);
}

void tach_quantize_rows(const tach_kernels *kernels, const float *x, size_t x_stride, float *y,
                        size_t y_stride, size_t rows, size_t width) {
    for (size_t r = 0; r < rows; r++, x += x_stride, y += y_stride) {
        const tach_quantized_row row =
            kernels->products[TACH_INT8]->quantize(x, width, 1, 0, (char *)y);
        memcpy((char *)(y + width) - sizeof row, &row, sizeof row);
    }
}

/* The kernels read such rows' bytes in place, but need their scales side by side. */
static void collect_scales(const tach_dense_job *job) {
    tach_quantized_row *rows = quantized_rows(job);
    for (size_t r = 0; r < job->rows; r++) {
        const float *end = job->x + r * job->x_stride + job->weights->inputs;
        memcpy(&rows[r], (const char *)end - sizeof *rows, sizeof *rows);
    }
}

/* A row's scale needs all of its columns, so the activation waits for them too. Each row is then
 * read from L2 once for both. */
static void activate_and_quantize(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const dense_plan *plan = argument;
    const tach_dense_job *job = plan->job;
    const size_t width = job->weights->outputs;
    for (size_t r = first; r < end; r++) {
        float *row = job->y + r * job->y_stride;
        plan->kernels->elementwise->activate(job->activation, row, row, 1, width, width);
        tach_quantize_rows(plan->kernels, row, 0, row, 0, 1, width);
    }
}

static tach_block columns_of(const tach_block *whole, size_t first, size_t end) {
    tach_block part = *whole;
    part.headers += first / TACH_PANEL_COLUMNS * whole->header_stride_bytes;
    part.weights += first / TACH_PANEL_COLUMNS * whole->panel_bytes;
    part.columns = tach_min(end, whole->columns) - first;
    part.addend = whole->addend ? whole->addend + first : NULL;
    part.y += first;
    return part;
}

/* `later_columns` follow the block's, and its last strip prefetches them. */
static void run_tiles(const dense_plan *plan, const tach_block *whole, size_t later_columns) {
    const size_t width = plan->products->tile_columns;
    size_t block_steps = whole->steps;
    /* int8 sums cannot rest in y, and its panels are a quarter of the size. */
    if (plan->job->weights->precision != TACH_INT8 && whole->steps > BLOCK_STEPS) {
        block_steps = tach_divide_up(whole->steps, tach_divide_up(whole->steps, BLOCK_STEPS));
    }
    size_t step = 0;
    do {
        for (size_t column = 0; column < whole->columns; column += width) {
            tach_block block = columns_of(whole, column, column + width);
            block.steps = tach_min(block_steps, whole->steps - step);
            block.weights += step * block.step_bytes;
            block.x += step * sizeof(float);
            if (step > 0) tach_resume_block(&block);
            if (step + block.steps < whole->steps) block.activation = TACH_IDENTITY;
            const bool wraps = column + width >= whole->columns;
            if (!wraps || step + block.steps < whole->steps) {
                const tach_block next =
                    columns_of(whole, wraps ? 0 : column + width, whole->columns);
                block.upcoming =
                    next.weights + (wraps ? step + block.steps : step) * block.step_bytes;
                block.upcoming_panels = tach_divide_up(next.columns, TACH_PANEL_COLUMNS);
            } else if (later_columns > 0) {
                block.upcoming =
                    whole->weights + whole->columns / TACH_PANEL_COLUMNS * whole->panel_bytes;
                block.upcoming_panels = tach_divide_up(later_columns, TACH_PANEL_COLUMNS);
            }
            plan->products->tiles(&block);
        }
        step += block_steps;
    } while (step < whole->steps);
}

static void run_lone_row(const dense_plan *plan, const tach_block *block) {
    if (!plan->job->is_reversed || !tach_dense_may_reverse(plan->job->weights)) {
        plan->products->row(block);
        return;
    }
    for (size_t end = tach_round_up(block->columns, TACH_SHARED_COLUMNS); end > 0;
         end -= TACH_SHARED_COLUMNS) {
        const tach_block part = columns_of(block, end - TACH_SHARED_COLUMNS, end);
        plan->products->row(&part);
    }
}

static void run_block(const dense_plan *plan, const tach_block *block, size_t later_columns) {
    if (plan->job->weights->by_column) {
        plan->products->dots(block);
    } else if (plan->job->lone_row) {
        run_lone_row(plan, block);
    } else {
        run_tiles(plan, block, later_columns);
    }
}

/* Tiles are narrower than a lone row's, so their threads get more even shares. */
static size_t shared_columns(const dense_plan *plan) {
    return plan->job->lone_row ? TACH_SHARED_COLUMNS : plan->products->tile_columns;
}

static void run_shared_columns(const void *argument, size_t first, size_t end, size_t thread) {
    (void)thread;
    const dense_plan *plan = argument;
    const size_t unit = shared_columns(plan);
    const tach_block part = columns_of(&plan->whole, first * unit, end * unit);
    run_block(plan, &part, plan->whole.columns - first * unit - part.columns);
}

void tach_dense(const tach_kernels *kernels, const tach_dense_job *job) {
    const tach_packed *weights = job->weights;
    /* `whole_row` sums a narrow row of floats in its own order. Callers on one thread go straight
     * to it, so those with more threads must end up there too. */
    if (job->lone_row && weights->outputs <= TACH_SHARED_COLUMNS &&
        weights->precision != TACH_INT8) {
        kernels->products[weights->precision]->whole_row(weights, job->x, job->addend, job->y,
                                                         job->activation);
        tach_apply_slopes(kernels, job->slopes, job->y, 0, 1, weights->outputs);
        return;
    }
    const bool softmax = job->activation == TACH_SOFTMAX;
    const bool quantizes = tach_dense_quantizes_first(weights);
    const bool has_runs = job->runs > 1 && !quantizes;
    const bool reads_scratch = quantizes && !job->is_x_quantized;
    const dense_plan plan = {
        kernels,
        kernels->products[weights->precision],
        job,
        {
            .headers = weights->panels,
            .header_stride_bytes = weights->panel_bytes,
            .weights = weights->panels + tach_header_bytes(weights->precision),
            .panel_bytes = weights->panel_bytes,
            .step_bytes = weights->step_bytes,
            .steps = has_runs ? weights->steps / job->runs : weights->steps,
            .columns = weights->outputs,
            .rows = job->rows,
            .x = reads_scratch ? job->scratch : (const void *)job->x,
            .x_stride_bytes =
                reads_scratch ? quantized_row_bytes(weights) : job->x_stride * sizeof(float),
            .x_step_bytes = 4,
            .runs = has_runs ? job->runs : 1,
            .x_run_bytes = job->run_stride * sizeof(float),
            .upcoming = NULL,
            .upcoming_panels = 0,
            .quantized = quantizes ? quantized_rows(job) : NULL,
            .addend = job->addend,
            .addend_stride = job->addend_stride,
            .y = job->y,
            .y_stride = job->y_stride,
            .activation = softmax || job->quantizes_y ? TACH_IDENTITY : job->activation,
        },
    };
    size_t threads = job->threads;
    if (threads > 1) {
        threads = tach_min(
            threads, tach_threads_for(tach_dense_work(tach_packed_bytes(weights), job->rows)));
    }
    if (job->is_x_quantized) {
        collect_scales(job);
    } else if (quantizes && !job->is_quantized) {
        tach_parallel(threads, job->rows, quantize_rows, &plan);
    }
    if (threads > 1) {
        tach_parallel(threads, tach_divide_up(weights->outputs, shared_columns(&plan)),
                      run_shared_columns, &plan);
    } else {
        run_block(&plan, &plan.whole, job->later_columns);
    }
    if (job->quantizes_y) {
        tach_parallel(threads, job->rows, activate_and_quantize, &plan);
    } else if (softmax) {
        kernels->elementwise->softmax(job->y, job->y, job->rows, weights->outputs, job->y_stride,
                                      NULL);
    }
    tach_apply_slopes(kernels, job->slopes, job->y, job->y_stride, job->rows, weights->outputs);
}
