// A block's product of up to 64 by 64 results in float32, of which each thread holds 4 by 4.
// Operands pass through shared memory, a line for each step of depth.
#ifndef TACH_CUDA_TILES_CUH
#define TACH_CUDA_TILES_CUH

#include "cuda/kernels/tiles.h"
#include "cuda/kernels/values.cuh"

constexpr unsigned tile_side = TACH_TILE_SIDE, tile_depth = TACH_TILE_DEPTH;
constexpr unsigned tile_pitch = TACH_TILE_PITCH;
constexpr size_t operand_values = TACH_TILE_OPERAND_BYTES / 2 / sizeof(float);
constexpr unsigned row_lanes = tile_side / 4; // neighbours that hold the same rows

using Patch = float[4][4];

TACH_DEVICE unsigned patch_row() { return threadIdx.x / row_lanes * 4; }
TACH_DEVICE unsigned patch_column() { return threadIdx.x % row_lanes * 4; }

// NOLINTNEXTLINE(bugprone-macro-parentheses): a declaration
#define FOR_FOUR(i) _Pragma("unroll") for (unsigned i = 0; i < 4; i++)

// How many of `length` the tile that starts at `first` holds.
TACH_DEVICE unsigned tile_extent(size_t length, size_t first) {
    return unsigned(min(size_t(tile_side), length - first));
}

TACH_DEVICE unsigned tiles_in(size_t length) {
    return unsigned((length + tile_side - 1) / tile_side);
}

// `count` rows of a left operand, or columns of a right one.
struct Operand {
    const void *values;
    size_t start, stride, depth_stride;
    unsigned count;
    bool half;
};

// Copies an operand to shared memory. Adjacent threads read along whichever axis is contiguous.
// Lines are padded to a multiple of 4.
TACH_DEVICE void stage(float *lines, const Operand &operand, size_t first, unsigned depth) {
    constexpr unsigned turns = tile_side * tile_depth / TACH_TILE_THREADS;
    const bool along_depth = operand.depth_stride == 1;
    const unsigned k = along_depth ? threadIdx.x % tile_depth : threadIdx.x / tile_side;
    const unsigned i = along_depth ? threadIdx.x / tile_depth : threadIdx.x % tile_side;
    const unsigned k_step = along_depth ? 0 : TACH_TILE_THREADS / tile_side;
    const unsigned i_step = along_depth ? TACH_TILE_THREADS / tile_depth : 0;
    const size_t at = operand.start + i * operand.stride + (first + k) * operand.depth_stride;
    const size_t step = i_step * operand.stride + k_step * operand.depth_stride;
    float values[turns];
#pragma unroll
    for (unsigned turn = 0; turn < turns; turn++) {
        const bool inside = k + turn * k_step < depth && i + turn * i_step < operand.count;
        values[turn] = inside ? load_value(operand.values, at + turn * step, operand.half) : 0.0f;
    }
#pragma unroll
    for (unsigned turn = 0; turn < turns; turn++) {
        const unsigned line = k + turn * k_step, place = i + turn * i_step;
        if (line < depth && place < operand.count + 3)
            lines[line * tile_pitch + place] = values[turn];
    }
}

TACH_DEVICE void accumulate(Patch &sums, const float *left, unsigned rows, const float *right,
                            unsigned columns, unsigned depth) {
    if (patch_row() >= rows || patch_column() >= columns) return;
#pragma unroll 4
    for (unsigned k = 0; k < depth; k++) {
        float a[4], b[4];
        load_values(left, k * tile_pitch + patch_row(), false, a);
        load_values(right, k * tile_pitch + patch_column(), false, b);
        FOR_FOUR(r) FOR_FOUR(c) sums[r][c] = fmaf(a[r], b[c], sums[r][c]);
    }
}

// sums += left * right. Sums beyond the operands' counts are garbage.
TACH_DEVICE void multiply_tile(Patch &sums, const Operand &left, const Operand &right,
                               size_t depth) {
    float *left_lines = shared_memory<float>(), *right_lines = left_lines + operand_values;
    for (size_t first = 0; first < depth; first += tile_depth) {
        const unsigned steps = unsigned(min(size_t(tile_depth), depth - first));
        stage(left_lines, left, first, steps);
        stage(right_lines, right, first, steps);
        __syncthreads();
        accumulate(sums, left_lines, left.count, right_lines, right.count, steps);
        __syncthreads();
    }
}

// sums += left * right, where the threads hold `left` as patches, or hold its transpose.
template <bool transposed>
TACH_DEVICE void multiply_held_tile(Patch &sums, const Patch &left, unsigned rows,
                                    const Operand &right, unsigned depth) {
    float *right_lines = shared_memory<float>();
    float *left_lines = right_lines + 2 * operand_values;
    const unsigned line = transposed ? patch_row() : patch_column();
    const unsigned place = transposed ? patch_column() : patch_row();
    if (line < depth && place < rows) {
        FOR_FOUR(k) {
            float four[4];
            FOR_FOUR(i) four[i] = transposed ? left[k][i] : left[i][k];
            store_values(left_lines, (line + k) * tile_pitch + place, false, four);
        }
    }
#pragma unroll 1
    for (unsigned first = 0; first < depth; first += tile_depth) {
        const unsigned steps = min(tile_depth, depth - first);
        stage(right_lines, right, first, steps);
        __syncthreads();
        accumulate(sums, left_lines + size_t(first) * tile_pitch, rows, right_lines, right.count,
                   steps);
        __syncthreads();
    }
}

#endif
