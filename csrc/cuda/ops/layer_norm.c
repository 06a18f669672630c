#include "cuda/kernels/layer_norm.h"

#include "cuda/ops/operands.h"
#include "cuda/ops/reduce.h"
#include "cuda/ops/rows.h"

tach_status tach_cuda_layer_norm(const tach_tensor *x, const tach_tensor *weight,
                                 const tach_tensor *bias, float eps, tach_tensor *y,
                                 tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("layer_norm", "tach_layer_norm_rows");
    TACH_TRY(tach_layer_norm_arguments(__func__, x, weight, bias, y));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(x);
    TACH_NEED_ON_GPU(weight);
    TACH_NEED_ON_GPU(bias);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION("layer_norm", 7 * x->size, 2 * x->size * sizeof(float), stream);
    const tach_layer_norm_parameters job = {.rows = tach_cuda_rows_of(x),
                                            .eps = eps,
                                            .x = x->values,
                                            .weight = weight->values,
                                            .bias = bias->values,
                                            .result = y->values};
    return tach_cuda_launch(&kernel, tach_cuda_row_grid(job.rows), &job, stream);
}

tach_status tach_cuda_layer_norm_backward(const tach_tensor *x, const tach_tensor *weight,
                                          float eps, const tach_tensor *grad, tach_tensor *x_grad,
                                          tach_tensor *weight_grad, tach_tensor *bias_grad,
                                          tach_cuda_stream stream) {
    static tach_cuda_kernel by_rows =
        TACH_CUDA_KERNEL("layer_norm", "tach_layer_norm_rows_backward");
    static tach_cuda_kernel by_bands = TACH_CUDA_KERNEL("layer_norm", "tach_layer_norm_bands");
    TACH_TRY(tach_layer_norm_backward_arguments(__func__, x, weight, grad, x_grad, weight_grad,
                                                bias_grad));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(x);
    TACH_NEED_ON_GPU(weight);
    TACH_NEED_ON_GPU(grad);
    TACH_NEED_ON_GPU(x_grad);
    TACH_NEED_ON_GPU(weight_grad);
    TACH_NEED_ON_GPU(bias_grad);
    TACH_CUDA_REGION("layer_norm_backward", 16 * x->size, 3 * x->size * sizeof(float), stream);
    const tach_rows rows = tach_cuda_rows_of(x);
    const size_t bands = tach_divide_up(rows.count, TACH_NORM_BAND_ROWS), width = rows.width;
    TACH_CUDA_SCRATCH(tach_row_moments, moments, rows.count, stream);
    TACH_CUDA_SCRATCH(float, weight_sums, bands *width, stream);
    TACH_CUDA_SCRATCH(float, bias_sums, bands *width, stream);
    const tach_layer_norm_parameters job = {.rows = rows,
                                            .eps = eps,
                                            .x = x->values,
                                            .weight = weight->values,
                                            .grad = grad->values,
                                            .result = x_grad->values,
                                            .moments = moments,
                                            .weight_sums = weight_sums,
                                            .bias_sums = bias_sums};
    TACH_TRY(tach_cuda_launch(&by_rows, tach_cuda_row_grid(rows), &job, stream));
    TACH_TRY(tach_cuda_launch(&by_bands, tach_cuda_spread(bands * width), &job, stream));
    TACH_TRY(
        tach_cuda_reduce_axis(TACH_SUM, weight_sums, 1, bands, width, weight_grad->values, stream));
    return tach_cuda_reduce_axis(TACH_SUM, bias_sums, 1, bands, width, bias_grad->values, stream);
}
