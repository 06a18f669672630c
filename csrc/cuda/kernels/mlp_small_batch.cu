// The fused forward pass of a few rows, where only latency counts. A block takes 16 rows. Each warp
// computes 16 outputs of a layer, from weights that it alone reads, straight from memory; the
// layers' values pass through shared memory.
#include "cuda/kernels/mlp_activations.cuh"

constexpr unsigned warps = TACH_FUSED_THREADS / warp_lanes;
constexpr unsigned round_groups = TACH_FUSED_WIDTH / TACH_FUSED_GROUP;
static_assert(warps * TACH_FUSED_BLOCK == TACH_FUSED_WIDTH);

struct Exchange {
    // The inputs are double-buffered, so that each exchange needs only one barrier.
    Operand inputs[2][2 * round_groups][warp_lanes];
    Spread spreads[warps][2][warp_lanes];
};
static_assert(sizeof(Exchange) == TACH_SMALL_BATCH_SHARED_BYTES);

TACH_DEVICE unsigned warp_index() { return threadIdx.x / warp_lanes; }

TACH_DEVICE void share_x(const tach_fused_parameters &p, size_t first_row, unsigned first_group,
                         Operand (&inputs)[2 * round_groups][warp_lanes]) {
    const unsigned warp = warp_index();
    if (warp >= round_groups || first_group + warp >= p.first_step.groups) return;
    uint4 runs[2];
    Reader<2> reader = reader_at<2>(p, first_row, first_group + warp);
    load_group(p, reader, runs);
    inputs[2 * warp][lane_index()] = operand_of(runs[0], runs[1], 0);
    inputs[2 * warp + 1][lane_index()] = operand_of(runs[0], runs[1], 1);
}

// `own` is the softmax state of this warp's part of the rows.
TACH_DEVICE void softmax(Sums (&sums)[1][1], unsigned used, const tach_fused_step &step,
                         Spread (&own)[2], Exchange &exchange) {
    if (step.measures) {
        if (!step.first_output) own[0] = own[1] = no_spread();
        measure(sums, used, own);
    }
    if (step.destination == TACH_TO_NOWHERE) return;
    exchange.spreads[warp_index()][0][lane_index()] = own[0];
    exchange.spreads[warp_index()][1][lane_index()] = own[1];
    __syncthreads();
    Spread whole[2] = {no_spread(), no_spread()};
#pragma unroll
    for (unsigned i = 0; i < 2 * warps; i++) {
        whole[i % 2] = merged(whole[i % 2], exchange.spreads[i / 2][i % 2][lane_index()]);
    }
    normalize(sums, used, whole);
}

TACH_KERNEL(tach_mlp_small_batch, tach_fused_parameters, TACH_FUSED_THREADS, 2) {
    Exchange &exchange = *shared_memory<Exchange>();
    const uint4 *model = static_cast<const uint4 *>(p.model);
    const size_t first_row = size_t(blockIdx.x) * TACH_SMALL_BATCH_ROWS;
    const unsigned block = warp_index();
    unsigned side = 0; // the one last written
    Spread spreads[2] = {};
    tach_fused_step step = p.first_step;
#pragma unroll 1
    for (unsigned index = 0; index < p.steps; index++) {
        const tach_fused_step next =
            static_cast<const tach_fused_step *>(p.model)[min(index + 1, p.steps - 1)];
        const bool has_block = block < step.blocks;
        Sums sums[1][1] = {{has_block ? bias_of(model, step, block) : Sums{}}};
#pragma unroll 1
        for (unsigned group = 0; group < step.groups; group += round_groups) {
            const unsigned halves = has_block ? 2 * (step.groups - group) : 0;
            // All the loads are issued at once, before the barrier.
            uint4 weights[2 * round_groups];
#pragma unroll
            for (unsigned half = 0; half < 2 * round_groups; half++) {
                const unsigned place = ((2 * group + half) * step.blocks + block) * warp_lanes;
                weights[half] =
                    half < halves ? weights_of(model, step, step.blocks)[place] : uint4{};
            }
            if (!index) share_x(p, first_row, group, exchange.inputs[side ^= 1]);
            __syncthreads();
#pragma unroll
            for (unsigned half = 0; half < 2 * round_groups; half++) {
                if (half % 2 == 0 && half >= halves) break;
                const Operand inputs = exchange.inputs[side][half][lane_index()];
                add_product(sums[0][0], inputs, weights[half]);
            }
        }
        if (step.activation == TACH_SOFTMAX) {
            softmax(sums, has_block, step, spreads, exchange);
        } else {
            activate_values(sums, has_block, step);
        }
        if (step.destination == TACH_TO_NEXT_LAYER) {
            exchange.inputs[side ^= 1][block][lane_index()] = step.activation == TACH_RELU
                                                                  ? rounded<true>(sums[0][0])
                                                                  : rounded<false>(sums[0][0]);
        } else if (step.destination == TACH_TO_Y) {
            store(p, first_row, step.first_output + block * TACH_FUSED_BLOCK, sums);
        }
        step = next;
    }
}
