#include "kernels/gemm.h"

#include <stdbool.h>

#include "core/pool.h"

/* A block of a, and a strip of b, share the L2 cache. */
#define BLOCK_DEPTH ((size_t)512)
#define BLOCK_ROWS ((size_t)264)
#define WIDEST_STRIP ((size_t)64)
/* With more rows than this to use it, a packed copy of b pays for itself. */
#define FEW_ROWS ((size_t)64)

static size_t panel_stride(size_t depth) { return tach_odd_lines(depth * TACH_PANEL_COLUMNS); }

static size_t strip_values(size_t depth, size_t columns) {
    return tach_divide_up(tach_min(columns, WIDEST_STRIP), TACH_PANEL_COLUMNS) *
           panel_stride(tach_min(depth, BLOCK_DEPTH));
}

static size_t block_values(size_t rows, size_t depth) {
    return tach_min(rows, BLOCK_ROWS) * tach_odd_lines(tach_min(depth, BLOCK_DEPTH));
}

size_t tach_gemm_most_scratch_values(size_t longest) {
    return strip_values(longest, longest) + block_values(longest, longest);
}

static tach_matrix from(tach_matrix m, size_t row, size_t column) {
    m.values += row * m.row_stride + column * m.column_stride;
    return m;
}

/* Copies `m` to rows that are `stride` apart, and fills them up to a multiple of 16 values. */
static void copy_to_rows(const tach_kernels *kernels, tach_matrix m, size_t rows, size_t columns,
                         float *target, size_t stride) {
    if (m.row_stride == 1) {
        kernels->elementwise->transpose(m.values, m.column_stride, columns, rows, target, stride);
        return;
    }
    for (size_t r = 0; r < rows; r++) {
        for (size_t c = 0; c < tach_round_up(columns, TACH_PANEL_COLUMNS); c++) {
            target[r * stride + c] = c < columns ? *from(m, r, c).values : 0.0f;
        }
    }
}

/* Lines a multiple of 2 KiB apart crowd into a few cache sets, and do not stay for reuse. */
static bool stays_cached(size_t stride) { return stride % 512 != 0; }

/* A shallow transposed block is a few lines, each of which serves 16 rows. */
static bool reads_inputs_in_place(tach_matrix a, size_t steps) {
    return a.column_stride == 1 || (steps <= FEW_ROWS && stays_cached(a.column_stride));
}

size_t tach_gemm_scratch_values(const tach_gemm_job *job) {
    return strip_values(job->depth, job->columns) +
           (reads_inputs_in_place(job->a, job->depth) ? 0 : block_values(job->rows, job->depth));
}

static void set_inputs(const tach_kernels *kernels, tach_matrix a, float *scratch,
                       tach_block *block) {
    if (!reads_inputs_in_place(a, block->steps)) {
        const size_t stride = tach_odd_lines(block->steps);
        copy_to_rows(kernels, a, block->rows, block->steps, scratch, stride);
        a = (tach_matrix){scratch, stride, 1};
    }
    block->x = (const char *)a.values;
    block->x_stride_bytes = a.row_stride * sizeof(float);
    block->x_step_bytes = a.column_stride * sizeof(float);
}

static bool reads_weights_in_place(tach_matrix b, const tach_block *block) {
    return b.column_stride == 1 && block->columns % TACH_PANEL_COLUMNS == 0 &&
           block->rows <= (stays_cached(b.row_stride) ? FEW_ROWS : FEW_ROWS / 8);
}

static void set_weights(const tach_kernels *kernels, tach_matrix b, float *scratch,
                        tach_block *block) {
    if (reads_weights_in_place(b, block)) {
        block->weights = (const char *)b.values;
        block->panel_bytes = TACH_PANEL_COLUMNS * sizeof(float);
        block->step_bytes = b.row_stride * sizeof(float);
        return;
    }
    const size_t stride = panel_stride(block->steps);
    if (b.column_stride == 1) {
        kernels->elementwise->cut_into_panels(b.values, b.row_stride, block->steps, block->columns,
                                              scratch, stride);
    } else {
        for (size_t c = 0; c < block->columns; c += TACH_PANEL_COLUMNS) {
            copy_to_rows(kernels, from(b, 0, c), block->steps,
                         tach_min(TACH_PANEL_COLUMNS, block->columns - c),
                         scratch + c / TACH_PANEL_COLUMNS * stride, TACH_PANEL_COLUMNS);
        }
    }
    block->weights = (const char *)scratch;
    block->panel_bytes = stride * sizeof(float);
    block->step_bytes = tach_step_bytes(TACH_FLOAT32);
}

/* `steps` of the depth from `step` on, for a job of at most BLOCK_ROWS rows. */
static void run_steps(const tach_kernels *kernels, const tach_gemm_job *job, size_t step,
                      size_t steps, float *scratch) {
    const tach_product_kernels *products = kernels->products[TACH_FLOAT32];
    _Alignas(TACH_CACHE_LINE) float bias[WIDEST_STRIP];
    /* Field by field, since clearing a struct first takes as long as a small tile does. */
    tach_block block;
    block.headers = (const char *)bias;
    block.header_stride_bytes = TACH_PANEL_COLUMNS * sizeof(float);
    block.steps = steps;
    block.rows = job->rows;
    block.upcoming_panels = 0;
    block.runs = 1;
    block.addend_stride = block.y_stride = job->y_stride;
    block.activation = step + steps == job->depth ? job->activation : TACH_IDENTITY;
    set_inputs(kernels, from(job->a, 0, step), scratch + strip_values(steps, job->columns), &block);
    for (size_t column = 0; column < job->columns; column += products->tile_columns) {
        block.columns = tach_min(products->tile_columns, job->columns - column);
        block.addend = job->addend ? job->addend + column : NULL;
        block.y = job->y + column;
        if (step > 0) {
            tach_resume_block(&block);
        } else if (job->bias) {
            kernels->elementwise->cut_into_panels(job->bias + column, 0, 1, block.columns, bias,
                                                  TACH_PANEL_COLUMNS);
        } else {
            tach_drop_bias(&block);
        }
        set_weights(kernels, from(job->b, step, column), scratch, &block);
        products->tiles(&block);
    }
}

static tach_gemm_job part_of(const tach_gemm_job *job, size_t row, size_t rows, size_t column,
                             size_t columns) {
    tach_gemm_job part = *job;
    part.rows = tach_min(rows, job->rows - row);
    part.columns = tach_min(columns, job->columns - column);
    part.a = from(job->a, row, 0);
    part.b = from(job->b, 0, column);
    part.bias = job->bias ? job->bias + column : NULL;
    part.addend = job->addend ? job->addend + row * job->y_stride + column : NULL;
    part.y += row * job->y_stride + column;
    return part;
}

/* The size of equal parts of `total`, each at most `most` and a multiple of `unit`, as `most` is.
 */
static size_t even_part(size_t total, size_t most, size_t unit) {
    return total <= most ? most
                         : tach_round_up(tach_divide_up(total, tach_divide_up(total, most)), unit);
}

void tach_gemm_alone(const tach_kernels *kernels, const tach_gemm_job *job, float *scratch) {
    const size_t block_rows = even_part(job->rows, BLOCK_ROWS, 12);
    const size_t block_depth = even_part(job->depth, BLOCK_DEPTH, TACH_PANEL_COLUMNS);
    for (size_t row = 0; row < job->rows; row += block_rows) {
        const tach_gemm_job part = part_of(job, row, block_rows, 0, job->columns);
        /* Once even at no depth, which leaves the bias. */
        for (size_t step = 0; step == 0 || step < job->depth; step += block_depth) {
            run_steps(kernels, &part, step, tach_min(block_depth, job->depth - step), scratch);
        }
    }
}

/* y is cut into a grid of parts, so no sum is split between threads. */
typedef struct {
    const tach_kernels *kernels;
    const tach_gemm_job *job;
    size_t part_rows;
    size_t part_columns;
    tach_lanes lanes;
} gemm_grid;

static size_t parts_across(const gemm_grid *grid) {
    return tach_divide_up(grid->job->columns, grid->part_columns);
}

static size_t part_count(const gemm_grid *grid) {
    return parts_across(grid) * tach_divide_up(grid->job->rows, grid->part_rows);
}

/* Halves the longer side, since square parts rearrange the least, until threads can share evenly.
 */
static void cut_grid(gemm_grid *grid, size_t threads) {
    while (part_count(grid) % threads != 0 && part_count(grid) < 4 * threads) {
        if (grid->part_columns > tach_max(grid->part_rows, WIDEST_STRIP)) {
            grid->part_columns = tach_round_up(tach_divide_up(grid->part_columns, 2), WIDEST_STRIP);
        } else if (grid->part_rows > 12) {
            grid->part_rows = tach_round_up(tach_divide_up(grid->part_rows, 2), 6);
        } else {
            return;
        }
    }
}

static void run_parts(const void *argument, size_t first, size_t end, size_t thread) {
    const gemm_grid *grid = argument;
    const size_t across = parts_across(grid);
    for (size_t i = first; i < end; i++) {
        const tach_gemm_job part = part_of(grid->job, i / across * grid->part_rows, grid->part_rows,
                                           i % across * grid->part_columns, grid->part_columns);
        tach_gemm_alone(grid->kernels, &part, tach_lane(grid->lanes, thread));
    }
}

void tach_gemm(const tach_kernels *kernels, const tach_gemm_job *job, tach_lanes lanes) {
    if (job->rows == 0 || job->columns == 0) return;
    const size_t threads = tach_lane_threads(lanes, job->rows * job->columns * job->depth);
    if (threads <= 1) {
        tach_gemm_alone(kernels, job, tach_lane(lanes, 0));
        return;
    }
    gemm_grid grid = {kernels, job, job->rows, job->columns, lanes};
    cut_grid(&grid, threads);
    tach_parallel(threads, part_count(&grid), run_parts, &grid);
}
