// The fused forward pass of many rows. A block stays on its multiprocessor, with the model in
// shared memory. Each warp takes 32 rows at a time through all the layers, in its registers.
#include "cuda/kernels/mlp_activations.cuh"

constexpr unsigned tiles = TACH_LARGE_BATCH_ROWS / tile_rows;
constexpr unsigned prefetch_distance = 4; // groups

// Adds the products of `used` groups, from `first_group` on. The code is unrolled for each count of
// blocks, so that the weights are loaded well before the instructions that use them.
template <unsigned blocks, bool from_bias, unsigned most_blocks, unsigned halves>
TACH_DEVICE void multiply(Sums (&sums)[tiles][most_blocks], const Operand (&inputs)[tiles][halves],
                          const uint4 *model, const tach_fused_step &step, unsigned first_group,
                          unsigned used) {
    if constexpr (blocks > 1) {
        if (step.blocks != blocks) {
            constexpr unsigned fewer = blocks > 2 ? blocks - 2 : 1;
            return multiply<fewer, from_bias>(sums, inputs, model, step, first_group, used);
        }
    }
    const uint4 *weights = weights_of(model, step, blocks) + first_group * 2 * blocks * warp_lanes;
#pragma unroll
    for (unsigned half = 0; half < halves; half++) {
        if (half && half % 2 == 0 && half / 2 >= used) break;
#pragma unroll
        for (unsigned block = 0; block < blocks; block++) {
            const uint4 these = weights[(half * blocks + block) * warp_lanes];
#pragma unroll
            for (unsigned tile = 0; tile < tiles; tile++) {
                if (from_bias && !half) sums[tile][block] = bias_of(model, step, block);
                add_product(sums[tile][block], inputs[tile][half], these);
            }
        }
    }
}

// Prefetches into L2 a group that this warp will soon load: of these rows, or else of its next
// ones.
TACH_DEVICE void prefetch(const tach_fused_parameters &p, size_t first_row, size_t row_step,
                          unsigned group) {
    const unsigned groups = p.first_step.groups;
    size_t row = first_row + lane_index();
    group += min(prefetch_distance, groups);
    if (group >= groups) {
        group -= groups;
        row += row_step;
    }
    if (row >= p.rows) return;
    prefetch_to_l2(static_cast<const char *>(p.x) + row * p.x_row_bytes +
                   group * TACH_FUSED_GROUP * x_bytes(p));
}

// The first layer may have any number of inputs. Each group is loaded while the previous one is
// multiplied.
template <unsigned blocks>
TACH_DEVICE void first_layer(const tach_fused_parameters &p, const uint4 *model, size_t first_row,
                             size_t row_step, Sums (&sums)[tiles][blocks]) {
    const tach_fused_step &step = p.first_step;
    uint4 runs[2 * tiles];
    Reader<2 * tiles> reader = reader_at<2 * tiles>(p, first_row, 0);
    load_group(p, reader, runs);
    unsigned group = 0;
#pragma unroll 1
    do {
        Operand inputs[tiles][2];
#pragma unroll
        for (unsigned i = 0; i < 2 * tiles; i++) {
            inputs[i / 2][i % 2] = operand_of(runs[i / 2 * 2], runs[i / 2 * 2 + 1], i % 2);
        }
        prefetch(p, first_row, row_step, group);
        if (group + 1 < step.groups) load_group(p, reader, runs);
        if (group) {
            multiply<blocks, false>(sums, inputs, model, step, group, 1);
        } else {
            multiply<blocks, true>(sums, inputs, model, step, 0, 1);
        }
    } while (++group < step.groups);
}

template <bool with_relu, unsigned blocks>
TACH_DEVICE void round_all(const Sums (&sums)[tiles][blocks], Operand (&hidden)[tiles][blocks]) {
#pragma unroll
    for (unsigned i = 0; i < tiles * blocks; i++) {
        hidden[i % tiles][i / tiles] = rounded<with_relu>(sums[i % tiles][i / tiles]);
    }
}

// Without slices, no value lives beyond its step, which saves many registers.
template <bool has_slices, unsigned blocks>
TACH_DEVICE void run_rows(const tach_fused_parameters &p, const uint4 *model, size_t first_row,
                          size_t row_step, Sums (&sums)[tiles][blocks]) {
    first_layer(p, model, first_row, row_step, sums);
    Operand hidden[tiles][blocks] = {};
    Spread spreads[2 * tiles] = {};
    tach_fused_step step = p.first_step;
#pragma unroll 1
    for (unsigned next = 1;; next++) {
        if (step.activation == TACH_SOFTMAX) {
            if (!has_slices || step.measures) {
#pragma unroll
                for (Spread &spread : spreads) {
                    if (!has_slices || !step.first_output) spread = no_spread();
                }
                measure(sums, step.blocks, spreads);
            }
            if (step.destination != TACH_TO_NOWHERE) normalize(sums, step.blocks, spreads);
        } else {
            activate_values(sums, step.blocks, step);
        }
        if (step.destination != TACH_TO_NEXT_LAYER) {
            if (step.destination == TACH_TO_Y) store(p, first_row, step.first_output, sums);
            if (!has_slices || next == p.steps) return;
        } else if (step.activation == TACH_RELU) {
            round_all<true>(sums, hidden);
        } else {
            round_all<false>(sums, hidden);
        }
        step = reinterpret_cast<const tach_fused_step *>(model)[next];
        multiply<blocks, true>(sums, hidden, model, step, 0, step.groups);
    }
}

// Copies the model to shared memory. Many loads are in flight at once, since nothing else can start
// before the last one ends.
template <unsigned threads> TACH_DEVICE const uint4 *stage(const tach_fused_parameters &p) {
    constexpr unsigned at_once = 16;
    uint4 *copy = shared_memory<uint4>();
#pragma unroll 1
    for (unsigned first = threadIdx.x; first < p.units; first += at_once * threads) {
        const uint4 *from = static_cast<const uint4 *>(p.model) + first;
        uint4 units[at_once];
#pragma unroll
        for (unsigned i = 0; i < at_once; i++) {
            units[i] = first + i * threads < p.units ? from[i * threads] : uint4{};
        }
#pragma unroll
        for (unsigned i = 0; i < at_once; i++) {
            if (first + i * threads < p.units) copy[first + i * threads] = units[i];
        }
    }
    __syncthreads();
    return copy;
}

template <unsigned width, unsigned threads, bool has_slices>
TACH_DEVICE void run(const tach_fused_parameters &p) {
    // Rows go to the blocks round-robin, so that a short last round still uses them all. The
    // shuffle tells the compiler that the value is uniform over the warp.
    const unsigned warp = shuffle(threadIdx.x / warp_lanes, 0) * gridDim.x + blockIdx.x;
    const size_t row_step = size_t(gridDim.x) * (threads / warp_lanes * TACH_LARGE_BATCH_ROWS);
    const size_t start = size_t(warp) * TACH_LARGE_BATCH_ROWS;
    // Prefetch the first rows of x now, so that they arrive while the model is copied.
#pragma unroll 1
    for (unsigned i = min(prefetch_distance, p.first_step.groups); i; i--) {
        prefetch(p, start, 0, p.first_step.groups - i);
    }
    const uint4 *model = stage<threads>(p);
    Sums sums[tiles][width / TACH_FUSED_BLOCK] = {};
    for (size_t row = start; row < p.rows; row += row_step) {
        run_rows<has_slices>(p, model, row, row_step, sums);
    }
}

TACH_KERNEL(tach_mlp_narrow, tach_fused_parameters, TACH_FUSED_NARROW_THREADS, 1) {
    run<TACH_FUSED_NARROW_WIDTH, TACH_FUSED_NARROW_THREADS, false>(p);
}

TACH_KERNEL(tach_mlp_wide, tach_fused_parameters, TACH_FUSED_THREADS, 1) {
    run<TACH_FUSED_WIDTH, TACH_FUSED_THREADS, false>(p);
}

// This variant is for a last layer wider than TACH_FUSED_WIDTH, which runs in slices.
TACH_KERNEL(tach_mlp_sliced, tach_fused_parameters, TACH_FUSED_THREADS, 1) {
    run<TACH_FUSED_WIDTH, TACH_FUSED_THREADS, true>(p);
}
