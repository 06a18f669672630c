// Helpers for kernels in which a team of threads works on one row. The team reads the row several
// times, which the cache makes cheap. Every thread of the block must reach each reduction.
#ifndef TACH_CUDA_ROWS_CUH
#define TACH_CUDA_ROWS_CUH

#include "cuda/kernels/rows.h"
#include "cuda/kernels/values.cuh"

struct Row {
    size_t index;
    size_t width; // 0 past the last row
    unsigned team, place;
};

TACH_DEVICE Row own_row(const tach_rows &rows) {
    const size_t index =
        size_t(blockIdx.x) * (TACH_ROW_THREADS / rows.team) + threadIdx.x / rows.team;
    return {index, index < rows.count ? rows.width : 0, rows.team, threadIdx.x % rows.team};
}

// NOLINTBEGIN(bugprone-macro-parentheses): a declaration
#define FOR_OWN_COLUMNS(column, row)                                                               \
    _Pragma("unroll 4") for (size_t column = (row).place; column < (row).width;                    \
                             column += (row).team)
// NOLINTEND(bugprone-macro-parentheses)

// Every thread of the team gets the same result.
template <typename T, typename Combine>
TACH_DEVICE T combine_team(unsigned team, T value, Combine combine) {
#pragma unroll 1
    for (unsigned mask = min(team, warp_lanes) / 2; mask; mask /= 2) {
        value = combine(value, shuffle_xor(value, mask));
    }
    if (team <= warp_lanes) return value;
    T *of_warps = shared_memory<T>();
    if (lane_index() == 0) of_warps[threadIdx.x / warp_lanes] = value;
    __syncthreads();
    const unsigned warps = team / warp_lanes, first = threadIdx.x / team * warps;
    value = of_warps[first];
#pragma unroll 1
    for (unsigned i = 1; i < warps; i++) value = combine(value, of_warps[first + i]);
    __syncthreads();
    return value;
}

template <typename T> TACH_DEVICE T team_sum(unsigned team, T value) {
    return combine_team(team, value, [](T a, T b) { return a + b; });
}

// The row's softmax is exp(x - peak) / total.
struct SoftmaxSums {
    float peak, total;
};

TACH_DEVICE SoftmaxSums softmax_sums(const Row &row, const void *x, size_t start, bool half) {
    float peak = -INFINITY, total = 0.0f;
    FOR_OWN_COLUMNS(c, row) peak = larger(peak, load_value(x, start + c, half));
    peak = combine_team(row.team, peak, [](float a, float b) { return larger(a, b); });
    FOR_OWN_COLUMNS(c, row) total += expf(load_value(x, start + c, half) - peak);
    return {peak, team_sum(row.team, total)};
}

#endif
