/* The losses, each with its gradient from the same pass. */
#include "cuda/kernels/losses.h"

#include "cuda/ops/operands.h"
#include "cuda/ops/rows.h"

static tach_status take_mean(tach_mean_loss_parameters job, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("losses", "tach_mean_loss");
    const tach_cuda_grid grid = {1, TACH_ROW_THREADS, TACH_ROW_SHARED_BYTES};
    return tach_cuda_launch(&kernel, grid, &job, stream);
}

tach_status tach_cuda_cross_entropy(const tach_tensor *logits, const int64_t *labels,
                                    const tach_tensor *probabilities, double *loss,
                                    tach_tensor *grad, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("losses", "tach_cross_entropy_rows");
    TACH_TRY(tach_cross_entropy_arguments(__func__, logits, labels, probabilities, loss, grad));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(logits);
    if (labels) TACH_NEED_ARRAY_ON_GPU(labels, logits->shape[0]);
    TACH_NEED_ON_GPU(probabilities);
    TACH_NEED_ARRAY_ON_GPU(loss, 1);
    TACH_NEED_ON_GPU(grad);
    TACH_CUDA_REGION("cross_entropy", 4 * logits->size, 2 * logits->size * sizeof(float), stream);
    const tach_rows rows = tach_cuda_rows_of(logits);
    const tach_cuda_grid grid = tach_cuda_row_grid(rows);
    TACH_CUDA_SCRATCH(double, block_sums, grid.blocks, stream);
    const tach_cross_entropy_parameters job = {
        rows,   logits->values,           tach_tensor_values(probabilities),
        labels, tach_tensor_values(grad), block_sums};
    TACH_TRY(tach_cuda_launch(&kernel, grid, &job, stream));
    return take_mean((tach_mean_loss_parameters){block_sums, grid.blocks, rows.count, loss},
                     stream);
}

tach_status tach_cuda_squared_error(const tach_tensor *outputs, const tach_tensor *targets,
                                    double *loss, tach_tensor *grad, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("losses", "tach_squared_errors");
    enum { MOST_BLOCKS = 2048 };
    TACH_TRY(tach_squared_error_arguments(__func__, outputs, targets, loss, grad));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(outputs);
    TACH_NEED_ON_GPU(targets);
    TACH_NEED_ARRAY_ON_GPU(loss, 1);
    TACH_NEED_ON_GPU(grad);
    const size_t size = outputs->size;
    TACH_CUDA_REGION("squared_error", 3 * size, 3 * size * sizeof(float), stream);
    const tach_cuda_grid grid = {tach_min(tach_divide_up(size, TACH_ROW_THREADS), MOST_BLOCKS),
                                 TACH_ROW_THREADS, TACH_ROW_SHARED_BYTES};
    TACH_CUDA_SCRATCH(double, block_sums, grid.blocks, stream);
    const tach_squared_error_parameters job = {size, outputs->values, targets->values,
                                               tach_tensor_values(grad), block_sums};
    TACH_TRY(tach_cuda_launch(&kernel, grid, &job, stream));
    return take_mean((tach_mean_loss_parameters){block_sums, grid.blocks, size, loss}, stream);
}
