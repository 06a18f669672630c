/* The kernels of one ISA. Everything above this table is free of ISAs. */
#ifndef TACH_KERNELS_TABLE_H
#define TACH_KERNELS_TABLE_H

#include <stdatomic.h>

#include "kernels/elementwise.h"
#include "kernels/packed.h"

/* What `quantize` finds out about a row. */
typedef struct {
    float scale;
    /* The sum of its negative integers' sizes, from kernels that keep signs apart. */
    int32_t negative_sizes;
} tach_quantized_row;

/* A block of y = activation(x * weights + bias + addend): some rows, panels and steps. */
typedef struct {
    const char *headers; /* a tach_panel_header for each panel; for floats only its bias */
    size_t header_stride_bytes;
    /* Packed panels, or a plain matrix seen as panels that lie a cache line apart. */
    const char *weights;
    size_t panel_bytes;
    size_t step_bytes;
    size_t steps;
    size_t columns;
    size_t rows;
    const char *x; /* floats, or bytes from `quantize` */
    size_t x_stride_bytes;
    size_t x_step_bytes;
    /* A convolution's patch is several runs of `steps` inputs, which start `x_run_bytes` apart.
     * Only `tiles` reads these two; `runs` is 1 for a plain row. */
    size_t runs;
    size_t x_run_bytes;
    const tach_quantized_row *quantized; /* int8 only */
    /* The next block's weights, laid out as these are, for `tiles` to fetch meanwhile. */
    const char *upcoming;
    size_t upcoming_panels;
    const float *addend; /* NULL, or may be y */
    size_t addend_stride;
    float *y;
    size_t y_stride;
    tach_activation activation; /* not softmax, which needs whole rows */
} tach_block;

static inline void tach_drop_bias(tach_block *block) {
    static const float no_bias[TACH_PANEL_COLUMNS];
    block->headers = (const char *)no_bias;
    block->header_stride_bytes = 0;
}

/* Makes `block` go on from the sums in y, in place of a bias and an addend. */
static inline void tach_resume_block(tach_block *block) {
    tach_drop_bias(block);
    block->addend = block->y;
    block->addend_stride = block->y_stride;
}

#define TACH_INT8_WHOLE_ROW_INPUTS ((size_t)1024)

typedef void tach_whole_row(const tach_packed *weights, const float *x, const float *addend,
                            float *y, tach_activation activation);

/* The products at one precision. */
typedef struct {
    /* The most columns that `tiles` takes: whole panels. */
    size_t tile_columns;
    /* Any number of rows. Each sum is taken in the order of the inputs, so a row's result does
     * not depend on how a batch is cut up. */
    void (*tiles)(const tach_block *block);
    /* One row, any number of packed columns. Sums are split where that hides their latency. */
    void (*row)(const tach_block *block);
    /* `row` or `dots` for one row of a whole layer, without the cost of filling in a block. At int8
     * it quantizes the row on the stack, so the row must not be longer than
     * TACH_INT8_WHOLE_ROW_INPUTS. */
    tach_whole_row *whole_row;
    /* A whole layer that is packed by column, `step_bytes` apart. Its inputs are floats. */
    void (*dots)(const tach_block *block);
    /* int8 only: writes `count` values, padded to a panel's width, in up to two bytes each. */
    /* The row is `runs` runs of `count` values. Several runs must be whole panels each. */
    tach_quantized_row (*quantize)(const float *x, size_t count, size_t runs, size_t run_stride,
                                   char *bytes);
} tach_product_kernels;

typedef struct {
    const char *name;
    unsigned cpu_features;
    const tach_product_kernels *products[3]; /* by tach_precision */
    const tach_elementwise_kernels *elementwise;
} tach_kernels;

/* PReLU in place, with a slope for each column. It does nothing if `slopes` is NULL. */
static inline void tach_apply_slopes(const tach_kernels *kernels, const float *slopes, float *y,
                                     size_t stride, size_t rows, size_t columns) {
    if (!slopes) return;
    const tach_map_rows values = {y, (ptrdiff_t)stride, false};
    kernels->elementwise->map(
        TACH_OP_PRELU,
        &(tach_map_job){values, {slopes, 0, false}, y, values.stride, rows, columns});
}

/* Gives the table in use, which the first call chooses. */
tach_status tach_active_kernels(const tach_kernels **out);

extern __attribute__((visibility("hidden"))) const tach_kernels *_Atomic tach_kernel_table;

/* The same without a call, for code that runs only after tach_active_kernels has succeeded. */
static inline const tach_kernels *tach_chosen_kernels(void) {
    return atomic_load_explicit(&tach_kernel_table, memory_order_relaxed);
}

extern const tach_product_kernels tach_float32_portable, tach_float16_portable, tach_int8_portable;
extern const tach_product_kernels tach_float32_avx2, tach_float16_avx2, tach_int8_avx2;
extern const tach_product_kernels tach_float32_avx512, tach_float16_avx512, tach_int8_avx512,
    tach_int8_avx512_vnni;
extern const tach_product_kernels tach_float32_neon, tach_float16_neon, tach_int8_neon,
    tach_int8_neon_dot;
extern const tach_elementwise_kernels tach_elementwise_portable, tach_elementwise_avx2,
    tach_elementwise_avx512, tach_elementwise_neon;

#endif
