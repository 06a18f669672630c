// The end of a step: adds the batch's score to the running total, updates the float32 weights, and
// refreshes their half copies.
#include "cuda/kernels/train_tiles.cuh"
#include "cuda/kernels/updates.cuh"

// One warp calls this.
TACH_DEVICE void add_to_tally(const tach_train_scoring &scoring) {
    tach_train_sums sums = {};
#pragma unroll 4
    for (unsigned block = lane_index(); block < scoring.blocks; block += warp_lanes) {
        sums.loss += scoring.block_sums[block].loss;
        sums.right += scoring.block_sums[block].right;
    }
    sums = {warp_sum(sums.loss), warp_sum(sums.right)};
    tach_train_tally &tally = *scoring.tally;
    if (lane_index() || tally.closed) return;
    tally.sums.loss += sums.loss;
    tally.closed = tally.diverged;
    if (tally.closed) return;
    tally.sums.right += sums.right;
    tally.rows += scoring.batch.data.rows;
}

TACH_KERNEL(tach_train_add_to_tally, tach_train_scoring, 32, 1) { add_to_tally(p); }

// Whether the step is to be taken. The grid's last block has no weights, and keeps the score.
TACH_DEVICE bool begin_step(const tach_train_update &update) {
    const bool cancelled = update.scoring.tally->diverged;
    if (blockIdx.x + 1 < gridDim.x) return !cancelled;
    if (threadIdx.x < warp_lanes) add_to_tally(update.scoring);
    if (threadIdx.x == 0 && cancelled) ++*update.cancelled_steps;
    return false;
}

// Updates a parameter from the sum of its gradients, and returns its new value.
TACH_DEVICE float learn(const tach_train_update &update, size_t index, float sum, bool decays) {
    const float grad = sum * update.grad_share, decay = decays ? update.l2 : 0.0f;
    const float rate = update.learning_rate;
    float &parameter = update.parameters[index];
    float *mean = update.means ? update.means + index : nullptr;
    if (update.optimizer == TACH_SGD) {
        return parameter = sgd_step(rate, update.momentum, decay, parameter, grad, mean);
    }
    // The bias corrections are made here, since the host cannot know which steps were cancelled.
    constexpr float log_beta1 = -0.105360516f, log_beta2 = -0.00100050033f;
    const auto step = float(update.step - *update.cancelled_steps);
    tach_adamw_factors factors;
    factors.mean_rate = 0.1f;
    factors.square_rate = 0.001f;
    factors.square_kept = 0.999f;
    factors.root_correction = rsqrtf(-expm1f(step * log_beta2));
    factors.eps = 1e-8f;
    factors.step_size = rate / -expm1f(step * log_beta1);
    factors.weight_kept = 1.0f - rate * decay;
    return parameter = adamw_step(factors, parameter, grad, *mean, update.squares[index]);
}

// Where (k, n) lies in a matrix of tiles for mma's B.
TACH_DEVICE size_t packed_place(unsigned k, unsigned n, unsigned columns) {
    const unsigned lane = n % 8 * 4 + k % 8 / 2, e = n / 8 % 2 * 4 + k / 8 % 2 * 2 + k % 2;
    return (size_t(k / TACH_TILE) * columns + n / TACH_TILE) * TACH_TILE_VALUES + lane * 8 + e;
}

// Sums one gradient over all slabs, in a fixed order. Of the threads that share the work, only the
// first gets the result.
TACH_DEVICE float sum_of_slabs(const tach_fused_update_parameters &p, size_t place,
                               unsigned sharer) {
    const unsigned count = place < p.model.slab_size ? p.slab_count : 0;
    float sum = 0;
#pragma unroll 8
    for (unsigned slab = sharer; slab < count; slab += p.sharers) {
        sum += p.slabs[slab * p.model.slab_size + place];
    }
    if (p.sharers == 1) return sum;
    float *sums = shared_memory<float>();
    sums[threadIdx.x] = sum;
    __syncthreads();
    for (unsigned other = 1; other < p.sharers && sharer == 0; other++) {
        sum += sums[other * (blockDim.x / p.sharers) + threadIdx.x];
    }
    return sum;
}

TACH_KERNEL(tach_train_update_fused, tach_fused_update_parameters, TACH_TRAIN_THREADS, 4) {
    if (p.slabs && !begin_step(p.update)) return;
    const unsigned places = blockDim.x / p.sharers, sharer = threadIdx.x / places;
    const size_t place = size_t(blockIdx.x) * places + threadIdx.x % places;
    const float sum = sum_of_slabs(p, place, sharer);
    if (sharer || place >= p.model.slab_size) return;
    const tach_fused_layer layer = layer_with(p.model, &tach_fused_layer::in_slab, place);
    const size_t offset = place - layer.in_slab;
    const unsigned tiles = layer.input_tiles * layer.output_tiles;
    const auto tile = unsigned(offset / TACH_TILE_VALUES);
    if (tile >= tiles) {
        const size_t n = offset - size_t(tiles) * TACH_TILE_VALUES;
        if (p.slabs && n < layer.outputs) learn(p.update, layer.bias + n, sum, false);
        return;
    }
    const unsigned lane = offset / 4 % warp_lanes, e = offset / 128 % 2 * 4 + offset % 4;
    const unsigned k = tile / layer.output_tiles * TACH_TILE + row_of(lane, e);
    const unsigned n = tile % layer.output_tiles * TACH_TILE + column_of(lane, e);
    const size_t index = layer.weights + size_t(k) * layer.outputs + n;
    float weight = 0;
    if (k < layer.inputs && n < layer.outputs) {
        weight = p.slabs ? learn(p.update, index, sum, true) : p.update.parameters[index];
    }
    const size_t first = layer.packed * TACH_TILE_VALUES;
    p.model.forward[first + packed_place(k, n, layer.output_tiles)] = float_to_half(weight);
    p.model.backward[first + packed_place(n, k, layer.input_tiles)] = float_to_half(weight);
}

TACH_KERNEL(tach_train_update_layered, tach_layered_update_parameters, TACH_TRAIN_THREADS, 4) {
    if (!begin_step(p.update)) return;
    const float unscale = p.unscale ? *p.unscale : 1.0f;
    for (size_t i = grid_index(); i < p.count; i += grid_size() - blockDim.x) {
        const float value = learn(p.update, i, p.grads[i] * unscale, i < p.weight_count);
        if (p.halves) p.halves[i] = float_to_half(value);
    }
}
