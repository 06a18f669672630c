/* The kernels of one ISA that are not products. An output may be one of the inputs, except in the
 * two that rearrange. Strides count values. */
#ifndef TACH_KERNELS_ELEMENTWISE_H
#define TACH_KERNELS_ELEMENTWISE_H

#include "core/sizes.h"
#include "kernels/adamw.h"
#include "tensortach/ops.h"

/* Longer float32 sums drift, so they are taken in pieces of this length. */
#define TACH_SHORT_SUM ((size_t)1024)

/* Values that lie `step` apart; 0 repeats one. */
typedef struct {
    const float *values;
    size_t step;
} tach_run;

/* A row's log-sum-exp is peak + log(total). */
typedef struct {
    float peak;
    float total;
} tach_softmax_sums;

typedef struct {
    void (*activate)(tach_activation activation, const float *x, float *y, size_t rows,
                     size_t columns, size_t stride);
    /* `saved` is as tach_activate_backward describes. */
    void (*activate_backward)(tach_activation activation, const float *saved, const float *grad,
                              float *out, size_t rows, size_t columns);
    /* `sums`, one for each row, may be NULL. */
    void (*softmax)(const float *x, float *y, size_t rows, size_t columns, size_t stride,
                    tach_softmax_sums *sums);
    /* x = exp(x - ceiling), for x up to about `ceiling`. */
    void (*exp_below)(float *x, size_t count, float ceiling);

    void (*binary)(tach_binary_op op, tach_run a, tach_run b, float *y, size_t count);
    float (*reduce_run)(tach_reduction op, const float *x, size_t count);
    /* To one row. */
    void (*reduce_rows)(tach_reduction op, const float *x, size_t stride, size_t rows,
                        size_t columns, float *y);
    /* The sum of the squares; `grad`, if not NULL, gets the differences times `scale`. */
    double (*squared_error)(const float *outputs, const float *targets, size_t count, float scale,
                            float *grad);

    void (*layer_norm)(const float *x, const float *weight, const float *bias, float eps, float *y,
                       size_t rows, size_t count);
    /* One row. The gradients of weight and bias are added to. */
    void (*layer_norm_backward)(const float *x, const float *weight, float eps, const float *grad,
                                float *x_grad, float *weight_grad, float *bias_grad, size_t count);

    void (*adamw)(tach_adamw_factors factors, float *parameter, const float *grad, float *mean,
                  float *square, size_t count);
    void (*sgd)(tach_sgd_step step, float *parameter, const float *grad, float *velocity,
                size_t count);

    /* Both write whole vectors: the target's rows must have room up to a multiple of 16. */
    void (*transpose)(const float *source, size_t source_stride, size_t rows, size_t columns,
                      float *target, size_t target_stride);
    void (*cut_into_panels)(const float *source, size_t source_stride, size_t rows, size_t columns,
                            float *panels, size_t panel_stride);
} tach_elementwise_kernels;

#endif
