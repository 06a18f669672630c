// A warp's tiles of 16 rows in the fused forward pass: loading, multiplying and storing them.
#ifndef TACH_CUDA_MLP_TILES_CUH
#define TACH_CUDA_MLP_TILES_CUH

#include "cuda/kernels/common.cuh"
#include "cuda/kernels/fast_primitives.cuh"
#include "cuda/kernels/mlp_forward.h"

constexpr unsigned tile_rows = 16;

// A tile's sums for one block of outputs. A lane has four values of two rows, 8 apart.
struct Sums {
    float parts[2][4];

    __device__ __forceinline__ float &at(unsigned row, unsigned value) {
        return parts[value / 2][2 * row + value % 2];
    }
};

// A lane's part of 16 inputs of a tile, in half precision.
struct alignas(16) Operand {
    uint32_t pairs[4];
};

TACH_DEVICE unsigned place_in_row() { return lane_index() % 4; }

// A lane's rows are numbered through the tiles, two in each.
TACH_DEVICE unsigned row_of_lane(unsigned number) { return lane_index() / 4 + 8 * number; }

// Returns how many of the `most` rows from `first_row` on are within the batch.
TACH_DEVICE unsigned rows_from(const tach_fused_parameters &p, size_t first_row, unsigned most) {
    return p.rows - first_row < most ? unsigned(p.rows - first_row) : most;
}

TACH_DEVICE Sums bias_of(const uint4 *model, const tach_fused_step &step, unsigned block) {
    const float4 *bias = reinterpret_cast<const float4 *>(model + step.data + place_in_row());
    const float4 low = bias[TACH_FUSED_BIAS_UNITS * block];
    const float4 high = bias[TACH_FUSED_BIAS_UNITS * block + 4];
    return {{{low.x, low.y, low.z, low.w}, {high.x, high.y, high.z, high.w}}};
}

// Returns this lane's weights for the first block, and the first half of the first group.
TACH_DEVICE const uint4 *weights_of(const uint4 *model, const tach_fused_step &step,
                                    unsigned blocks) {
    return model + step.data + TACH_FUSED_BIAS_UNITS * blocks + lane_index();
}

TACH_DEVICE void add_product(Sums &sums, const Operand &inputs, uint4 weights) {
    multiply_add(sums.parts[0], inputs.pairs, weights.x, weights.y);
    multiply_add(sums.parts[1], inputs.pairs, weights.z, weights.w);
}

template <bool with_relu> TACH_DEVICE Operand rounded(const Sums &sums) {
    Operand operand;
#pragma unroll
    for (unsigned i = 0; i < 4; i++) {
        const float first = sums.parts[i / 2][i % 2 * 2], second = sums.parts[i / 2][i % 2 * 2 + 1];
        operand.pairs[i] = with_relu ? pack_relu_halves(first, second) : pack_halves(first, second);
    }
    return operand;
}

// Loads eight values of x as halves. Only `count` of them are within the row, and the others are
// zeros.
TACH_DEVICE uint4 load_run(const uint16_t *x, int count) {
    return count > 0 ? *reinterpret_cast<const uint4 *>(x) : uint4{};
}

TACH_DEVICE uint4 load_run(const float *x, int count) {
    const float4 low = count > 0 ? *reinterpret_cast<const float4 *>(x) : float4{};
    const float4 high = count > 4 ? *reinterpret_cast<const float4 *>(x + 4) : float4{};
    return {pack_halves(low.x, low.y), pack_halves(low.z, low.w), pack_halves(high.x, high.y),
            pack_halves(high.z, high.w)};
}

TACH_DEVICE uint32_t pair_of(uint16_t first, uint16_t second) {
    return first | uint32_t(second) << 16;
}
TACH_DEVICE uint32_t pair_of(float first, float second) { return pack_halves(first, second); }

template <typename T> TACH_DEVICE uint4 load_singly(const T *x, int count) {
    T values[8];
#pragma unroll
    for (int i = 0; i < 8; i++) values[i] = i < count ? x[i] : T(0);
    return {pair_of(values[0], values[1]), pair_of(values[2], values[3]),
            pair_of(values[4], values[5]), pair_of(values[6], values[7])};
}

// Where a lane's next runs of x are. Rows past the batch's end repeat its last one.
template <unsigned rows> struct Reader {
    const char *runs[rows];
    int count; // of values from there to the rows' end
};

TACH_DEVICE unsigned x_bytes(const tach_fused_parameters &p) { return p.x_is_half ? 2 : 4; }

template <unsigned rows>
TACH_DEVICE Reader<rows> reader_at(const tach_fused_parameters &p, size_t first_row,
                                   unsigned group) {
    const unsigned column = group * TACH_FUSED_GROUP + 8 * place_in_row();
    const unsigned last_row = rows_from(p, first_row, 8 * rows) - 1;
    const char *x = static_cast<const char *>(p.x) + first_row * p.x_row_bytes;
    Reader<rows> reader;
    reader.count = int(p.inputs) - int(column);
#pragma unroll
    for (unsigned row = 0; row < rows; row++) {
        reader.runs[row] =
            x + (min(row_of_lane(row), last_row) * p.x_row_bytes + column * x_bytes(p));
    }
    return reader;
}

template <typename T, bool in_runs, unsigned rows>
TACH_DEVICE void load_group_as(Reader<rows> &reader, uint4 (&runs)[rows]) {
#pragma unroll
    for (unsigned row = 0; row < rows; row++) {
        const T *run = reinterpret_cast<const T *>(reader.runs[row]);
        runs[row] = in_runs ? load_run(run, reader.count) : load_singly(run, reader.count);
        reader.runs[row] += TACH_FUSED_GROUP * sizeof(T);
    }
    reader.count -= TACH_FUSED_GROUP;
}

template <unsigned rows>
TACH_DEVICE void load_group(const tach_fused_parameters &p, Reader<rows> &reader,
                            uint4 (&runs)[rows]) {
    if (p.x_is_half) {
        if (p.x_in_runs) return load_group_as<uint16_t, true>(reader, runs);
        return load_group_as<uint16_t, false>(reader, runs);
    }
    if (p.x_in_runs) return load_group_as<float, true>(reader, runs);
    load_group_as<float, false>(reader, runs);
}

// Builds the operand for one half of a group from the runs of a tile's two rows.
TACH_DEVICE Operand operand_of(uint4 upper, uint4 lower, unsigned half) {
    if (half) return {{upper.z, lower.z, upper.w, lower.w}};
    return {{upper.x, lower.x, upper.y, lower.y}};
}

TACH_DEVICE void store_run(uint16_t *y, const float (&values)[4]) {
    *reinterpret_cast<uint2 *>(y) = {pack_halves(values[0], values[1]),
                                     pack_halves(values[2], values[3])};
}

TACH_DEVICE void store_run(float *y, const float (&values)[4]) {
    *reinterpret_cast<float4 *>(y) = {values[0], values[1], values[2], values[3]};
}

TACH_DEVICE void store_value(uint16_t *y, float value) { *y = float_to_half(value); }
TACH_DEVICE void store_value(float *y, float value) { *y = value; }

template <typename T, bool in_runs, unsigned tiles, unsigned blocks>
TACH_DEVICE void store_as(const tach_fused_parameters &p, size_t first_row, unsigned first_output,
                          Sums (&sums)[tiles][blocks]) {
    const unsigned rows = rows_from(p, first_row, tiles * tile_rows);
    const unsigned column = first_output + 4 * place_in_row();
    T *y = static_cast<T *>(p.y) + (first_row + row_of_lane(0)) * p.outputs + column;
#pragma unroll
    for (unsigned block = 0; block < blocks; block++) {
        if (first_output + block * TACH_FUSED_BLOCK >= p.outputs) break;
        const int count = int(p.outputs) - int(column + block * TACH_FUSED_BLOCK);
#pragma unroll
        for (unsigned row = 0; row < 2 * tiles; row++) {
            T *run = y + 8 * row * p.outputs + block * TACH_FUSED_BLOCK;
            const bool in_batch = row_of_lane(row) < rows;
            float values[4];
#pragma unroll
            for (int i = 0; i < 4; i++) {
                values[i] = sums[row / 2][block].at(row % 2, i);
                if (!in_runs && in_batch && i < count) store_value(run + i, values[i]);
            }
            if (in_runs && in_batch && count > 0) store_run(run, values);
        }
    }
}

template <unsigned tiles, unsigned blocks>
TACH_DEVICE void store(const tach_fused_parameters &p, size_t first_row, unsigned first_output,
                       Sums (&sums)[tiles][blocks]) {
    if (p.y_is_half) {
        if (p.y_in_runs) return store_as<uint16_t, true>(p, first_row, first_output, sums);
        return store_as<uint16_t, false>(p, first_row, first_output, sums);
    }
    if (p.y_in_runs) return store_as<float, true>(p, first_row, first_output, sums);
    store_as<float, false>(p, first_row, first_output, sums);
}

#endif
