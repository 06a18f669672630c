// Multi-head attention, a tile of scores at a time. A block owns 64 rows and 64 columns of one
// head's result, so no atomics are needed. If a head is wider, each of its blocks recomputes the
// scores.
#include "cuda/kernels/attention.h"
#include "cuda/kernels/tiles.cuh"

using Job = tach_attention_parameters;

struct Place {
    size_t sequence, head;
    size_t row, column; // where the block's part of the head starts
};

// Under a causal mask the last queries have the most to do, so `reversed` starts them first.
TACH_DEVICE Place own_place(const Job &p, size_t rows, unsigned across, bool reversed) {
    const unsigned down = tiles_in(rows), tile = blockIdx.x / across % down;
    const unsigned head = blockIdx.x / across / down, heads = unsigned(p.heads);
    return {head / heads, head % heads, size_t(reversed ? down - 1 - tile : tile) * tile_side,
            size_t(blockIdx.x % across) * tile_side};
}

TACH_DEVICE size_t row_start(const Job &p, const Place &place, const tach_sequences &of,
                             size_t row) {
    return place.sequence * of.batch_stride + row * of.row_stride + place.head * p.head_width;
}

// Returns a query's index in log_sum_exp and mean_grads.
TACH_DEVICE size_t query_index(const Job &p, const Place &place, size_t query) {
    return (place.sequence * p.heads + place.head) * p.queries + query;
}

// Returns the end of the range of keys that the block's queries attend to.
TACH_DEVICE size_t keys_in_sight(const Job &p, const Place &place) {
    return p.causal ? min(p.keys, place.row + tile_extent(p.queries, place.row)) : p.keys;
}

// A tile of scores.
struct Pairs {
    size_t query, key;
    unsigned queries, keys;
};

TACH_DEVICE Pairs pairs_at(const Job &p, size_t query, size_t key) {
    return {query, key, tile_extent(p.queries, query), tile_extent(p.keys, key)};
}

// Bit 4r + c of the result tells whether the patch's query r attends to its key c.
TACH_DEVICE unsigned sight_of(const Job &p, const Place &place, const Pairs &pairs) {
    unsigned sight = 0;
    FOR_FOUR(c) {
        const size_t key = pairs.key + patch_column() + c;
        if (key >= p.keys || (p.padding && p.padding[place.sequence * p.keys + key])) continue;
        FOR_FOUR(r) {
            const size_t query = pairs.query + patch_row() + r;
            if (query < p.queries && (!p.causal || key <= query)) sight |= 1u << (4 * r + c);
        }
    }
    return sight;
}

TACH_DEVICE bool sees(unsigned sight, unsigned r, unsigned c) { return sight >> (4 * r + c) & 1; }

// dots += the rows of `by_query` times the transpose of those of `by_key`.
TACH_DEVICE void pair_up(Patch &dots, const Job &p, const Place &place, const Pairs &pairs,
                         const tach_sequences &by_query, const tach_sequences &by_key) {
    const Operand left = {by_query.values,     row_start(p, place, by_query, pairs.query),
                          by_query.row_stride, 1,
                          pairs.queries,       false};
    const Operand right = {by_key.values,     row_start(p, place, by_key, pairs.key),
                           by_key.row_stride, 1,
                           pairs.keys,        false};
    multiply_tile(dots, left, right, p.head_width);
}

// The product is rounded on its own, so that the forward and backward passes get the same bits.
TACH_DEVICE float score(const Job &p, float dot) { return fmaf(dot, p.scale, 0.0f); }

// Returns the block's columns of the rows from `row` on.
TACH_DEVICE Operand own_columns(const Job &p, const Place &place, const tach_sequences &of,
                                size_t row) {
    return {of.values,     row_start(p, place, of, row) + place.column, 1,
            of.row_stride, tile_extent(p.head_width, place.column),     false};
}

TACH_DEVICE void store_result(const Job &p, const Place &place, const tach_sequences &to,
                              size_t rows, const Patch &result) {
    const size_t column = place.column + patch_column();
    FOR_FOUR(r) {
        const size_t row = place.row + patch_row() + r;
        float *values = to.values + row_start(p, place, to, row) + column;
        FOR_FOUR(c) {
            if (row < rows && column + c < p.head_width) values[c] = result[r][c];
        }
    }
}

// This is an online softmax: the sums so far are rescaled whenever a higher score appears.
TACH_KERNEL(tach_attend, Job, TACH_TILE_THREADS, 2) {
    const Place place = own_place(p, p.queries, tiles_in(p.head_width), true);
    Patch y = {};
    float peak[] = {-INFINITY, -INFINITY, -INFINITY, -INFINITY}, total[4] = {};
    unsigned ever_seen = 0;
    for (size_t key = 0; key < keys_in_sight(p, place); key += tile_side) {
        const Pairs pairs = pairs_at(p, place.row, key);
        Patch weights = {};
        pair_up(weights, p, place, pairs, p.query, p.key);
        const unsigned sight = sight_of(p, place, pairs);
        ever_seen |= sight;
        FOR_FOUR(r) {
            float highest = peak[r];
            FOR_FOUR(c) {
                weights[r][c] = sees(sight, r, c) ? score(p, weights[r][c]) : -INFINITY;
                highest = larger(highest, weights[r][c]);
            }
            highest = warp_max<row_lanes>(highest);
            const float shift = highest == -INFINITY ? 0.0f : highest;
            const float kept = expf(peak[r] - shift);
            peak[r] = highest;
            total[r] *= kept;
            FOR_FOUR(c) {
                weights[r][c] = expf(weights[r][c] - shift);
                total[r] += weights[r][c];
                y[r][c] *= kept;
            }
        }
        multiply_held_tile<false>(y, weights, pairs.queries, own_columns(p, place, p.value, key),
                                  pairs.keys);
    }

#pragma unroll
    for (unsigned mask = row_lanes / 2; mask; mask /= 2) ever_seen |= shuffle_xor(ever_seen, mask);
    FOR_FOUR(r) {
        const bool blind = !(ever_seen >> 4 * r & 0xf);
        const float sum = warp_sum<row_lanes>(total[r]);
        FOR_FOUR(c) y[r][c] = blind ? 0.0f : y[r][c] / sum;
        const size_t query = place.row + patch_row() + r;
        if (query >= p.queries || place.column + patch_column() > 0) continue;
        // Scores that are all minus infinity have no softmax.
        p.log_sum_exp[query_index(p, place, query)] = blind         ? -INFINITY
                                                      : sum == 0.0f ? NAN
                                                                    : peak[r] + logf(sum);
    }
    store_result(p, place, p.y, p.queries, y);
}

TACH_DEVICE float of_own_query(const Job &p, const Place &place, const Pairs &pairs,
                               const float *values, unsigned r) {
    const size_t query = pairs.query + patch_row() + r;
    return query < p.queries ? values[query_index(p, place, query)] : 0.0f;
}

// Recomputes the attention weights, and their gradients. Both start as zeros, and stay so where a
// key is masked.
TACH_DEVICE unsigned recall(Patch &weights, Patch &grads, const Job &p, const Place &place,
                            const Pairs &pairs) {
    pair_up(weights, p, place, pairs, p.query, p.key);
    pair_up(grads, p, place, pairs, p.y, p.value);
    const unsigned sight = sight_of(p, place, pairs);
    FOR_FOUR(r) {
        const float log_sum_exp = of_own_query(p, place, pairs, p.log_sum_exp, r);
        FOR_FOUR(c) {
            const bool seen = sees(sight, r, c);
            weights[r][c] = seen ? expf(score(p, weights[r][c]) - log_sum_exp) : 0.0f;
            grads[r][c] = seen ? grads[r][c] : 0.0f;
        }
    }
    return sight;
}

// Recomputes the attention weights, and the gradients of the dot products.
TACH_DEVICE void recall_dot_grads(Patch &weights, Patch &grads, const Job &p, const Place &place,
                                  const Pairs &pairs) {
    const unsigned sight = recall(weights, grads, p, place, pairs);
    FOR_FOUR(r) {
        const float mean = of_own_query(p, place, pairs, p.mean_grads, r);
        FOR_FOUR(c) {
            if (sees(sight, r, c)) grads[r][c] = weights[r][c] * (grads[r][c] - mean) * p.scale;
        }
    }
}

TACH_KERNEL(tach_attention_mean_grads, Job, TACH_TILE_THREADS, 2) {
    const Place place = own_place(p, p.queries, 1, true);
    float sums[4] = {};
    for (size_t key = 0; key < keys_in_sight(p, place); key += tile_side) {
        Patch weights = {}, grads = {};
        recall(weights, grads, p, place, pairs_at(p, place.row, key));
        FOR_FOUR(r) FOR_FOUR(c) sums[r] = fmaf(weights[r][c], grads[r][c], sums[r]);
    }
    FOR_FOUR(r) {
        const float mean = warp_sum<row_lanes>(sums[r]);
        const size_t query = place.row + patch_row() + r;
        if (query < p.queries && patch_column() == 0)
            p.mean_grads[query_index(p, place, query)] = mean;
    }
}

TACH_KERNEL(tach_attention_query_grads, Job, TACH_TILE_THREADS, 2) {
    const Place place = own_place(p, p.queries, tiles_in(p.head_width), true);
    Patch query_grad = {};
    for (size_t key = 0; key < keys_in_sight(p, place); key += tile_side) {
        const Pairs pairs = pairs_at(p, place.row, key);
        Patch weights = {}, grads = {};
        recall_dot_grads(weights, grads, p, place, pairs);
        multiply_held_tile<false>(query_grad, grads, pairs.queries,
                                  own_columns(p, place, p.key, key), pairs.keys);
    }
    store_result(p, place, p.query_grad, p.queries, query_grad);
}

TACH_KERNEL(tach_attention_key_grads, Job, TACH_TILE_THREADS, 2) {
    const Place place = own_place(p, p.keys, tiles_in(p.head_width), false);
    Patch key_grad = {}, value_grad = {};
    for (size_t query = p.causal ? place.row : 0; query < p.queries; query += tile_side) {
        const Pairs pairs = pairs_at(p, query, place.row);
        Patch weights = {}, grads = {};
        recall_dot_grads(weights, grads, p, place, pairs);
        multiply_held_tile<true>(value_grad, weights, pairs.keys, own_columns(p, place, p.y, query),
                                 pairs.queries);
        multiply_held_tile<true>(key_grad, grads, pairs.keys, own_columns(p, place, p.query, query),
                                 pairs.queries);
    }
    store_result(p, place, p.key_grad, p.keys, key_grad);
    store_result(p, place, p.value_grad, p.keys, value_grad);
}
