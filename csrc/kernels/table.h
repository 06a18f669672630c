/* The kernels of one ISA. Everything above this table is free of ISAs. */
#ifndef TACH_KERNELS_TABLE_H
#define TACH_KERNELS_TABLE_H

#include "kernels/packed.h"

/* A block of y = activation(x * weights + bias): some rows, some panels, a range of steps. */
typedef struct {
    const char *panels;
    size_t panel_bytes;
    size_t columns;
    /* A range that starts past step 0 adds to what y holds; int8 takes all steps at once. */
    size_t first_step;
    size_t end_step;
    size_t rows;
    const char *x; /* floats, or bytes from `quantize` */
    size_t x_stride_bytes;
    const float *x_scales; /* int8 only */
    float *y;
    size_t y_stride;
    tach_activation activation; /* not softmax, which needs whole rows */
} tach_block;

/* The products at one precision. */
typedef struct {
    /* The most columns that `tiles` takes: whole panels. */
    size_t tile_columns;
    /* Any number of rows. Each sum is taken in the order of the inputs, so a row's result does
     * not depend on how a batch is cut up. */
    void (*tiles)(const tach_block *block);
    /* One row, any number of columns. Sums are split where that hides their latency. */
    void (*row)(const tach_block *block);
    /* int8 only: writes `count` values, padded to a panel's width, and returns their scale. */
    float (*quantize)(const float *x, size_t count, char *bytes);
} tach_product_kernels;

typedef struct {
    /* In place, on `rows` rows that start `stride` values apart. */
    void (*activate)(tach_activation activation, float *y, size_t rows, size_t columns,
                     size_t stride);
} tach_elementwise_kernels;

typedef struct {
    const char *name;
    unsigned cpu_features;
    const tach_product_kernels *products[3]; /* by tach_precision */
    const tach_elementwise_kernels *elementwise;
} tach_kernels;

/* The table in use, chosen at the first call. */
tach_status tach_active_kernels(const tach_kernels **out);

extern const tach_product_kernels tach_float32_portable, tach_float16_portable, tach_int8_portable;
extern const tach_product_kernels tach_float32_avx2, tach_float16_avx2, tach_int8_avx2;
extern const tach_product_kernels tach_float32_avx512, tach_float16_avx512, tach_int8_avx512_vnni;
extern const tach_elementwise_kernels tach_elementwise_portable, tach_elementwise_avx2,
    tach_elementwise_avx512;

#endif
