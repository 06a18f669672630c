// The kernels that layer-by-layer training needs besides the tensor operations.
#include "cuda/kernels/train_loss.cuh"

TACH_KERNEL(tach_train_gather, tach_gather_parameters, TACH_TRAIN_THREADS, 1) {
    for (size_t i = grid_index(); i < p.batch.data.rows * p.inputs; i += grid_size()) {
        p.x[i] = p.batch.data.x[source_row(p.batch, i / p.inputs) * p.inputs + i % p.inputs];
    }
}

TACH_KERNEL(tach_train_loss, tach_layered_loss_parameters, TACH_TRAIN_THREADS, 1) {
    constexpr unsigned lanes = TACH_TRAIN_LOSS_LANES, block_rows = TACH_TRAIN_THREADS / lanes;
    const size_t rows = p.scoring.batch.data.rows;
    tach_train_sums sums = {};
    float largest = 0;
    for (size_t first = size_t(blockIdx.x) * block_rows; first < rows;
         first += grid_size() / lanes) {
        const size_t row = first + threadIdx.x / lanes;
        float *values = p.outputs + min(row, rows) * p.scoring.outputs;
        largest = fmaxf(largest, score_row<lanes>(p.scoring, row, values, sums));
    }
    largest = block_largest(largest);
    if (threadIdx.x == 0) p.block_largest[blockIdx.x] = largest;
    leave_block_sums(p.scoring, sums);
}

// Applies the loss scale after tach_train_loss, when the gradients will be rounded to half.
TACH_KERNEL(tach_train_scale_grads, tach_layered_loss_parameters, TACH_TRAIN_THREADS, 1) {
    float largest = 0;
    for (unsigned i = threadIdx.x; i < p.scoring.blocks; i += blockDim.x) {
        largest = fmaxf(largest, p.block_largest[i]);
    }
    const Scale scale = scale_for(block_largest(largest));
    if (grid_index() == 0) *p.unscale = scale.undone;
    const size_t count = p.scoring.batch.data.rows * p.scoring.outputs;
    for (size_t i = grid_index(); i < count; i += grid_size()) p.outputs[i] *= scale.applied;
}
