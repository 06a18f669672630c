// The loss and accuracy of rows, for both fused and layer-by-layer training.
#ifndef TACH_CUDA_TRAIN_LOSS_CUH
#define TACH_CUDA_TRAIN_LOSS_CUH

#include "cuda/kernels/common.cuh"
#include "cuda/kernels/train.h"

constexpr unsigned train_warps = TACH_TRAIN_THREADS / warp_lanes;

TACH_DEVICE size_t source_row(const tach_train_batch &batch, size_t row) {
    return batch.order ? batch.order[row] : row;
}

TACH_DEVICE float slope_at(tach_activation activation, float input, float output) {
    const bool from_input =
        activation == TACH_GELU || activation == TACH_GELU_TANH || activation == TACH_SILU;
    return activation_slope(activation, from_input ? input : output);
}

// The first of a row's largest values.
struct Peak {
    float value = -INFINITY;
    unsigned place = ~0u;

    __device__ __forceinline__ void see(float other, unsigned at) {
        if (other > value || (other == value && at < place)) value = other, place = at;
    }

    template <unsigned lanes> __device__ __forceinline__ void join() {
#pragma unroll
        for (unsigned mask = lanes / 2; mask; mask /= 2) {
            const float other = shuffle_xor(value, mask);
            see(other, shuffle_xor(place, mask));
        }
    }
};

// Takes a row's `values` before the last activation, and leaves their gradients, without the
// constant factor of the loss's mean. Neighbouring `lanes` share the row; a row past the batch is
// left alone. It adds to `sums`, and gives this lane's largest gradient.
template <unsigned lanes>
TACH_DEVICE float score_row(const tach_train_scoring &scoring, size_t row, float *values,
                            tach_train_sums &sums) {
    const tach_dataset &data = scoring.batch.data;
    const unsigned first = threadIdx.x % lanes, width = row < data.rows ? scoring.outputs : 0;
    const size_t source = width ? source_row(scoring.batch, row) : 0;
    const int64_t label = data.labels ? data.labels[source] : 0;
    const auto target = [&](unsigned c) {
        return data.labels ? float(c == label) : data.targets[source * width + c];
    };
    const bool softmax = scoring.activation == TACH_SOFTMAX;
    const bool entropy = scoring.loss == TACH_CROSS_ENTROPY;
    float top = -INFINITY, total = 0;
    if (softmax) {
        for (unsigned c = first; c < width; c += lanes) top = larger(top, values[c]);
        top = warp_max<lanes>(top);
        for (unsigned c = first; c < width; c += lanes) total += expf(values[c] - top);
        total = warp_sum<lanes>(total);
    }
    const float share = softmax ? 1.0f / total : 0, log_total = entropy ? logf(total) : 0;
    float loss = uint64_t(label) < scoring.outputs ? 0.0f : NAN, pull = 0, largest = 0;
    Peak answer, wanted;
#pragma unroll 1
    for (unsigned c = first; c < width; c += lanes) {
        const float t = target(c), z = values[c];
        const float y = softmax ? expf(z - top) * share : activate(scoring.activation, z);
        answer.see(entropy ? z : y, c);
        wanted.see(t, c);
        if (entropy) {
            // A class without weight adds nothing, even where its logit is minus infinity.
            if (t != 0) loss += t * (log_total + (top - z));
            pull += t;
        } else {
            loss += (y - t) * (y - t);
            pull += (y - t) * y;
        }
        values[c] = softmax ? y : (y - t) * slope_at(scoring.activation, z, y);
        largest = fmaxf(largest, softmax ? 0.0f : fabsf(values[c]));
    }
    if (softmax) {
        pull = warp_sum<lanes>(pull);
        for (unsigned c = first; c < width; c += lanes) {
            const float t = target(c), y = values[c];
            values[c] = entropy ? y * pull - t : y * (y - t - pull);
            largest = fmaxf(largest, fabsf(values[c]));
        }
    }
    answer.join<lanes>();
    wanted.join<lanes>();
    const bool by_side = width == 1 && !(entropy && data.labels);
    const bool right =
        by_side ? (answer.value > 0.5f) == (wanted.value > 0.5f) : answer.place == wanted.place;
    if (width) sums.loss += loss;
    if (width && first == 0 && right) sums.right += 1;
    return largest;
}

// The next two functions each contain a barrier, and use separate parts of the block's scratch. The
// caller needs another barrier between two calls of this one.
TACH_DEVICE float block_largest(float mine) {
    float *of_warps = shared_memory<float>();
    mine = warp_max(mine);
    if (lane_index() == 0) of_warps[threadIdx.x / warp_lanes] = mine;
    __syncthreads();
    return warp_max<train_warps>(of_warps[lane_index() % train_warps]);
}

TACH_DEVICE void leave_block_sums(const tach_train_scoring &scoring, tach_train_sums sums) {
    tach_train_sums *of_warps = shared_memory<tach_train_sums>() + train_warps;
    sums = {warp_sum(sums.loss), warp_sum(sums.right)};
    if (lane_index() == 0) of_warps[threadIdx.x / warp_lanes] = sums;
    __syncthreads();
    if (threadIdx.x) return;
    for (unsigned warp = 1; warp < train_warps; warp++) {
        sums.loss += of_warps[warp].loss;
        sums.right += of_warps[warp].right;
    }
    if (scoring.loss == TACH_SQUARED_ERROR) sums.loss /= scoring.outputs;
    scoring.block_sums[blockIdx.x] = sums;
    if (!isfinite(sums.loss)) scoring.tally->diverged = 1;
}

// The loss scale: the power of two that brings the largest gradient into [8, 16). As halves, the
// gradients may then grow 4,000 times in the backward pass, or shrink 100,000 times before they
// lose a bit.
struct Scale {
    float applied, undone;
};

TACH_DEVICE Scale scale_for(float largest) {
    const unsigned exponent = min(max(__float_as_uint(largest) >> 23, 27u), 254u);
    return {__uint_as_float((257 - exponent) << 23), __uint_as_float((exponent - 3) << 23)};
}

#endif
