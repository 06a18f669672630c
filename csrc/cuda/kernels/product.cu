// Our own matrix product, and the part of an epilogue that cuBLASLt does not fuse. Neither does
// softmax.
#include "cuda/kernels/product.h"
#include "cuda/kernels/tiles.cuh"

// `row` counts through the whole batch.
template <unsigned count>
TACH_DEVICE void finish(const tach_cuda_product &p, size_t row, size_t column,
                        float (&sums)[count]) {
    const size_t at = row * p.y_stride + column;
    float bias[count] = {}, residual[count] = {};
    if (p.bias) load_values(p.bias, column, p.half_output, bias);
    if (p.residual) load_values(p.residual, at, p.half_output, residual);
#pragma unroll
    for (unsigned i = 0; i < count; i++)
        sums[i] = activate(p.activation, sums[i] + bias[i]) + residual[i];
    store_values(p.y, at, p.half_output, sums);
}

// The results leave through shared memory, so that neighbouring threads write neighbouring values.
TACH_KERNEL(tach_tiled_product, tach_cuda_product, TACH_TILE_THREADS, 3) {
    const unsigned across = tiles_in(p.columns), down = tiles_in(p.rows);
    const size_t column = size_t(blockIdx.x % across) * tile_side;
    const size_t row = size_t(blockIdx.x / across % down) * tile_side;
    const size_t index = blockIdx.x / across / down;
    const Operand left = {p.a.values,
                          index * p.a.batch_stride + row * p.a.row_stride,
                          p.a.row_stride,
                          p.a.column_stride,
                          tile_extent(p.rows, row),
                          p.half_inputs};
    const Operand right = {p.b.values,
                           index * p.b.batch_stride + column * p.b.column_stride,
                           p.b.column_stride,
                           p.b.row_stride,
                           tile_extent(p.columns, column),
                           p.half_inputs};
    Patch sums = {};
    multiply_tile(sums, left, right, p.depth);

    static_assert(TACH_TILE_RESULT_BYTES <= TACH_TILE_OPERAND_BYTES);
    float *results = shared_memory<float>();
    if (patch_row() < left.count && patch_column() < right.count) {
        FOR_FOUR(r)
        store_values(results, (patch_row() + r) * tile_pitch + patch_column(), false, sums[r]);
    }
    __syncthreads();
    const unsigned c = threadIdx.x % tile_side;
    if (c >= right.count) return;
#pragma unroll 1
    for (unsigned r = threadIdx.x / tile_side; r < left.count; r += TACH_TILE_THREADS / tile_side) {
        float sum[] = {results[r * tile_pitch + c]};
        finish(p, index * p.rows + row + r, column + c, sum);
    }
}

template <unsigned count> TACH_DEVICE void finish_in_place(const tach_cuda_product &p) {
    const size_t size = p.batch * p.rows * p.columns;
    for (size_t index = grid_index() * count; index < size; index += grid_size() * count) {
        const size_t row = index / p.columns, column = index % p.columns;
        float sums[count];
        load_values(p.y, row * p.y_stride + column, p.half_output, sums);
        finish(p, row, column, sums);
    }
}

TACH_KERNEL(tach_finish_singles, tach_cuda_product, 256, 6) { finish_in_place<1>(p); }
TACH_KERNEL(tach_finish_fours, tach_cuda_product, 256, 6) { finish_in_place<4>(p); }
