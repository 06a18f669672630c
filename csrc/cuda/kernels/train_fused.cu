// Forward, loss and backward for all layers in one kernel. A block takes a group of up to 128 rows
// through the layers, and its warps share each layer's product. Padded rows and columns have zero
// weights or zero gradients, so the products need no masks.
//
// Where a group's tiles fit shared memory, the block also adds its weight gradients to a slab of
// its own. Otherwise the tiles lie in global memory, and a second kernel makes the slabs.
#include "cuda/kernels/train_loss.cuh"
#include "cuda/kernels/train_tiles.cuh"

using Layer = tach_fused_layer;

// Runs `work(i, j)` for each i below `rows` and j below `columns`, a warp for each.
template <typename Work> TACH_DEVICE void share(unsigned rows, unsigned columns, Work work) {
#pragma unroll 1
    for (unsigned item = threadIdx.x / warp_lanes; item < rows * columns; item += train_warps) {
        work(item / columns, item % columns);
    }
}

// Rounds rows of floats into tiles. `row_at` gives NULL for a row past the batch.
template <typename Tiles, typename RowAt>
TACH_DEVICE void take_rows(Tiles tiles, unsigned bands, unsigned place, unsigned width, float scale,
                           RowAt row_at) {
    constexpr unsigned run = 4; // tiles whose loads are in flight together
    const unsigned lane = lane_index(), count = (width + TACH_TILE - 1) / TACH_TILE;
    share(bands, (count + run - 1) / run, [&](unsigned band, unsigned part) {
        const float *upper = row_at(band * TACH_TILE + row_of(lane, 0));
        const float *lower = row_at(band * TACH_TILE + row_of(lane, 2));
        float values[run][8];
#pragma unroll
        for (unsigned n = 0; n < run * 8; n++) {
            const float *row = n / 2 % 2 ? lower : upper;
            const unsigned column = (part * run + n / 8) * TACH_TILE + column_of(lane, n % 8);
            values[n / 8][n % 8] = row && column < width ? row[column] : 0.0f;
        }
#pragma unroll
        for (unsigned n = 0; n < run; n++) {
            if (part * run + n >= count) break;
            tiles.store(band, place + part * run + n,
                        tile_of([&](unsigned e) { return values[n][e] * scale; }));
        }
    });
}

// Two bands' tiles from `place`, times two columns of a matrix of `depth` by `columns` tiles.
template <typename Tiles>
TACH_DEVICE Piece times_weights(Tiles tiles, unsigned band, unsigned place, const uint4 *weights,
                                unsigned depth, unsigned columns, unsigned column) {
    return multiply(
        depth, [&](unsigned i, unsigned k) { return tiles.load(band + i, place + k); },
        [&](unsigned k, unsigned j) {
            return load_tile(weights, k * columns + min(column + j, columns - 1));
        });
}

TACH_DEVICE const uint4 *weights_of(const uint16_t *copy, const Layer &layer) {
    return reinterpret_cast<const uint4 *>(copy + layer.packed * TACH_TILE_VALUES);
}

// Runs a layer's product, and applies its activation only if that is ReLU. The last layer's sums go
// to `outputs` as they are.
template <typename Tiles>
TACH_DEVICE void forward(const tach_fused_parameters &p, Tiles tiles, const Layer &layer,
                         float *outputs, bool is_last) {
    const unsigned lane = lane_index();
    share(p.group_bands / 2, pairs_of(layer.output_tiles), [&](unsigned bands, unsigned columns) {
        Piece piece =
            times_weights(tiles, 2 * bands, layer.input, weights_of(p.model.forward, layer),
                          layer.input_tiles, layer.output_tiles, 2 * columns);
#pragma unroll
        for (unsigned j = 0; j < 2; j++) {
            const unsigned column = 2 * columns + j;
            if (column == layer.output_tiles) break;
            // Each bias is padded with zeros to whole tiles.
            const auto *bias = reinterpret_cast<const float2 *>(
                p.parameters + layer.bias + column * TACH_TILE + column_of(lane, 0));
            const float2 near = bias[0], far = bias[4];
#pragma unroll
            for (unsigned i = 0; i < 2; i++) {
                const auto sum = [&](unsigned e) {
                    const float2 pair = e < 4 ? near : far;
                    return piece.at(i, j, e) + (e % 2 ? pair.y : pair.x);
                };
                const unsigned band = 2 * bands + i;
                if (is_last) {
#pragma unroll
                    for (unsigned e = 0; e < 8; e += 2) {
                        float *row =
                            outputs + size_t(band * TACH_TILE + row_of(lane, e)) * p.output_stride;
                        *reinterpret_cast<float2 *>(row + column * TACH_TILE + column_of(lane, e)) =
                            float2{sum(e), sum(e + 1)};
                    }
                    continue;
                }
                Tile tile = tile_of(sum);
#pragma unroll
                for (uint32_t &word : tile.words) {
                    if (layer.activation == TACH_RELU) word = relu_halves(word);
                }
                tiles.store(band, layer.output + column, tile);
            }
        }
    });
}

// Applies the other elementwise activations in place, and saves their derivatives for the backward
// pass.
template <typename Tiles>
TACH_DEVICE void activate_tiles(Tiles tiles, unsigned bands, const Layer &layer) {
    share(bands, layer.output_tiles, [&](unsigned band, unsigned column) {
        const Tile sums = tiles.load(band, layer.output + column);
        float outputs[8];
#pragma unroll
        for (unsigned e = 0; e < 8; e++) outputs[e] = activate(layer.activation, value_of(sums, e));
        __syncwarp();
        tiles.store(band, layer.output + column, tile_of([&](unsigned e) { return outputs[e]; }));
        tiles.store(band, layer.saved + column, tile_of([&](unsigned e) {
                        return slope_at(layer.activation, value_of(sums, e), outputs[e]);
                    }));
    });
}

// Calls `see(row, e)`, with 0 or 1 for this lane's two rows, for each value that is no padding.
template <typename See> TACH_DEVICE void each_value(const Layer &layer, unsigned column, See see) {
#pragma unroll
    for (unsigned e = 0; e < 8; e++) {
        if (column * TACH_TILE + column_of(lane_index(), e) < layer.outputs) see(e / 2 % 2, e);
    }
}

template <typename Tiles>
TACH_DEVICE void softmax_band(Tiles tiles, unsigned band, const Layer &layer) {
    float top[2] = {-INFINITY, -INFINITY}, total[2] = {};
#pragma unroll 1
    for (unsigned c = 0; c < layer.output_tiles; c++) {
        const Tile z = tiles.load(band, layer.output + c);
        each_value(layer, c,
                   [&](unsigned r, unsigned e) { top[r] = larger(top[r], value_of(z, e)); });
    }
    top[0] = warp_max<4>(top[0]), top[1] = warp_max<4>(top[1]);
#pragma unroll 1
    for (unsigned c = 0; c < layer.output_tiles; c++) {
        const Tile z = tiles.load(band, layer.output + c);
        each_value(layer, c,
                   [&](unsigned r, unsigned e) { total[r] += expf(value_of(z, e) - top[r]); });
    }
    const float shares[2] = {1.0f / warp_sum<4>(total[0]), 1.0f / warp_sum<4>(total[1])};
#pragma unroll 1
    for (unsigned c = 0; c < layer.output_tiles; c++) {
        const Tile z = tiles.load(band, layer.output + c);
        float y[8] = {};
        each_value(layer, c, [&](unsigned r, unsigned e) {
            y[e] = expf(value_of(z, e) - top[r]) * shares[r];
        });
        __syncwarp();
        tiles.store(band, layer.output + c, tile_of([&](unsigned e) { return y[e]; }));
    }
}

template <typename Tiles>
TACH_DEVICE void softmax_band_backward(Tiles tiles, unsigned band, const Layer &layer) {
    float pull[2] = {};
#pragma unroll 1
    for (unsigned c = 0; c < layer.output_tiles; c++) {
        const Tile y = tiles.load(band, layer.output + c), grad = tiles.load(band, layer.grad + c);
        each_value(layer, c,
                   [&](unsigned r, unsigned e) { pull[r] += value_of(y, e) * value_of(grad, e); });
    }
    pull[0] = warp_sum<4>(pull[0]), pull[1] = warp_sum<4>(pull[1]);
#pragma unroll 1
    for (unsigned c = 0; c < layer.output_tiles; c++) {
        const Tile y = tiles.load(band, layer.output + c), grad = tiles.load(band, layer.grad + c);
        __syncwarp();
        tiles.store(band, layer.grad + c, tile_of([&](unsigned e) {
                        return value_of(y, e) * (value_of(grad, e) - pull[e / 2 % 2]);
                    }));
    }
}

// Propagates a layer's gradient to the previous layer, through any activation there but softmax.
template <typename Tiles>
TACH_DEVICE void pass_back(const tach_fused_parameters &p, Tiles tiles, const Layer &layer,
                           const Layer &before) {
    const bool relu = before.activation == TACH_RELU;
    const bool has_slopes = before.saved != before.output;
    share(p.group_bands / 2, pairs_of(layer.input_tiles), [&](unsigned bands, unsigned columns) {
        Piece piece =
            times_weights(tiles, 2 * bands, layer.grad, weights_of(p.model.backward, layer),
                          layer.output_tiles, layer.input_tiles, 2 * columns);
        Tile saved[2][2];
#pragma unroll
        for (unsigned n = 0; n < 4; n++) {
            const unsigned column = min(2 * columns + n / 2, layer.input_tiles - 1);
            saved[n % 2][n / 2] = tiles.load(2 * bands + n % 2, before.saved + column);
        }
#pragma unroll
        for (unsigned n = 0; n < 4; n++) {
            const unsigned i = n % 2, j = n / 2;
            if (2 * columns + j == layer.input_tiles) break;
            const auto kept = [&](unsigned e) { return value_of(saved[i][j], e); };
            Tile grad;
            if (relu) {
                grad = tile_of([&](unsigned e) { return kept(e) > 0 ? piece.at(i, j, e) : 0.0f; });
            } else {
                grad = tile_of(
                    [&](unsigned e) { return piece.at(i, j, e) * (has_slopes ? kept(e) : 1.0f); });
            }
            tiles.store(2 * bands + i, before.grad + 2 * columns + j, grad);
        }
    });
}

// Computes piece (row, column) of the weight gradient: the transposed inputs times the gradient.
// The row after the weights' is the bias's, whose inputs are ones.
template <typename Tiles>
TACH_DEVICE Piece weight_grads(Tiles tiles, unsigned bands, const Layer &layer, unsigned row,
                               unsigned column) {
    constexpr uint32_t ones = 0x3c003c00;
    const bool is_bias = row == pairs_of(layer.input_tiles);
    return multiply(
        bands,
        [&](unsigned i, unsigned band) {
            const unsigned place = layer.input + min(2 * row + i, layer.input_tiles - 1);
            const Tile x = tiles.template load<true>(band, place);
            return is_bias ? Tile{{ones, ones, ones, ones}}
                           : Tile{{x.words[0], x.words[2], x.words[1], x.words[3]}};
        },
        [&](unsigned band, unsigned j) {
            const unsigned place = layer.grad + min(2 * column + j, layer.output_tiles - 1);
            return tiles.template load<true>(band, place);
        });
}

// Writes `piece` times `factor` to a slab, or adds it. A tile there is two runs of four sums a
// lane.
TACH_DEVICE void put_in_slab(float *slab, const Layer &layer, unsigned row, unsigned column,
                             Piece &piece, float factor, bool adds) {
    const unsigned lane = lane_index(), rows = layer.input_tiles, columns = layer.output_tiles;
    slab += layer.in_slab;
    if (row == pairs_of(rows)) {
        float *bias = slab + size_t(rows * columns) * TACH_TILE_VALUES + 2 * column * TACH_TILE;
        const auto at = [&](unsigned n) {
            const bool is_mine = lane < 4 && 2 * column + n / 2 < columns;
            return is_mine ? reinterpret_cast<float2 *>(bias) + 4 * n + lane : nullptr;
        };
        float2 old[4];
#pragma unroll
        for (unsigned n = 0; n < 4; n++) old[n] = adds && at(n) ? *at(n) : float2{};
#pragma unroll
        for (unsigned n = 0; n < 4; n++) {
            const float (&sums)[4] = piece.sums[0][n / 2][n % 2];
            if (at(n)) *at(n) = float2{old[n].x + sums[0] * factor, old[n].y + sums[1] * factor};
        }
        return;
    }
    auto *corner =
        reinterpret_cast<float4 *>(slab) + size_t(2 * row * columns + 2 * column) * 64 + lane;
    const auto exists = [&](unsigned n) {
        return 2 * row + n / 4 < rows && 2 * column + n / 2 % 2 < columns;
    };
    const auto at = [&](unsigned n) {
        return corner + size_t(n / 4 * columns) * 64 + n % 4 * warp_lanes;
    };
    float4 old[8];
#pragma unroll
    for (unsigned n = 0; n < 8; n++) old[n] = adds && exists(n) ? *at(n) : float4{};
#pragma unroll
    for (unsigned n = 0; n < 8; n++) {
        const float (&sums)[4] = piece.sums[n / 4][n / 2 % 2][n % 2];
        if (!exists(n)) continue;
        *at(n) = float4{old[n].x + sums[0] * factor, old[n].y + sums[1] * factor,
                        old[n].z + sums[2] * factor, old[n].w + sums[3] * factor};
    }
}

template <typename Tiles>
TACH_DEVICE void forward_layers(const tach_fused_parameters &p, Tiles tiles, float *outputs) {
    for (unsigned i = 0; i < p.model.layer_count; i++) {
        const Layer layer = p.model.layers[i];
        const bool is_last = i + 1 == p.model.layer_count;
        forward(p, tiles, layer, outputs, is_last);
        __syncthreads();
        if (is_last || layer.activation == TACH_RELU || layer.activation == TACH_IDENTITY) continue;
        if (layer.activation == TACH_SOFTMAX) {
            share(p.group_bands, 1,
                  [&](unsigned band, unsigned) { softmax_band(tiles, band, layer); });
        } else {
            activate_tiles(tiles, p.group_bands, layer);
        }
        __syncthreads();
    }
}

template <typename Tiles>
TACH_DEVICE void backward_layers(const tach_fused_parameters &p, Tiles tiles, size_t group,
                                 float unscale) {
    if (!Tiles::is_shared && threadIdx.x == 0) p.unscales[group] = unscale;
    for (unsigned i = p.model.layer_count; i-- > 0;) {
        const Layer layer = p.model.layers[i];
        if constexpr (Tiles::is_shared) {
            // A piece always goes to the same warp, so each lane adds to what it wrote itself.
            share(pairs_of(layer.input_tiles) + 1, pairs_of(layer.output_tiles),
                  [&](unsigned row, unsigned column) {
                      Piece piece = weight_grads(tiles, p.group_bands, layer, row, column);
                      put_in_slab(p.slabs + blockIdx.x * p.model.slab_size, layer, row, column,
                                  piece, unscale, group != blockIdx.x);
                  });
        }
        if (i == 0) return;
        const Layer before = p.model.layers[i - 1];
        pass_back(p, tiles, layer, before);
        __syncthreads();
        if (before.activation != TACH_SOFTMAX) continue;
        share(p.group_bands, 1,
              [&](unsigned band, unsigned) { softmax_band_backward(tiles, band, before); });
        __syncthreads();
    }
}

template <typename TilesOf>
TACH_DEVICE void train_groups(const tach_fused_parameters &p, float *outputs, TilesOf tiles_of) {
    constexpr unsigned row_lanes = 4;
    const tach_train_batch &batch = p.scoring.batch;
    const unsigned rows = p.group_bands * TACH_TILE;
    const auto output_row = [&](unsigned row) { return outputs + size_t(row) * p.output_stride; };
    tach_train_sums sums = {};
    for (size_t group = blockIdx.x; group < p.groups; group += gridDim.x) {
        const auto tiles = tiles_of(group);
        const size_t first = group * rows;
        const unsigned inputs = p.model.layers[0].inputs;
        take_rows(tiles, p.group_bands, 0, inputs, 1.0f, [&](unsigned row) {
            if (first + row >= batch.data.rows) return static_cast<const float *>(nullptr);
            return batch.data.x + source_row(batch, first + row) * inputs;
        });
        __syncthreads();
        forward_layers(p, tiles, outputs);
        float largest = 0;
#pragma unroll 1
        for (unsigned row = threadIdx.x / row_lanes; row < rows;
             row += TACH_TRAIN_THREADS / row_lanes) {
            largest =
                fmaxf(largest, score_row<row_lanes>(p.scoring, first + row, output_row(row), sums));
        }
        const Scale scale = scale_for(block_largest(largest));
        if (!p.slabs) continue;
        take_rows(tiles, p.group_bands, p.model.layers[p.model.layer_count - 1].grad,
                  p.scoring.outputs, scale.applied, [&](unsigned row) {
                      return first + row < batch.data.rows ? output_row(row) : nullptr;
                  });
        __syncthreads();
        backward_layers(p, tiles, group, scale.undone);
        __syncthreads();
    }
    leave_block_sums(p.scoring, sums);
}

TACH_KERNEL(tach_train_on_chip, tach_fused_parameters, TACH_TRAIN_THREADS, 2) {
    const SharedTiles tiles = {shared_memory<uint32_t>() + TACH_TRAIN_SCRATCH_BYTES / 4,
                               p.model.band_tiles};
    train_groups(p, reinterpret_cast<float *>(tiles.at(p.group_bands, 0)),
                 [&](size_t) { return tiles; });
}

TACH_DEVICE GlobalTiles global_tiles(const tach_fused_parameters &p, size_t group) {
    const size_t first = group * p.group_bands * p.model.band_tiles;
    return {static_cast<uint4 *>(p.tiles) + first * warp_lanes, p.model.band_tiles};
}

TACH_KERNEL(tach_train_off_chip, tach_fused_parameters, TACH_TRAIN_THREADS, 2) {
    float *outputs = p.outputs + size_t(blockIdx.x) * p.group_bands * TACH_TILE * p.output_stride;
    train_groups(p, outputs, [&](size_t group) { return global_tiles(p, group); });
}

// This runs after tach_train_off_chip, with a warp for each piece of each slab.
TACH_KERNEL(tach_train_sum_weight_grads, tach_fused_parameters, TACH_TRAIN_SUM_THREADS, 3) {
    const size_t warp = grid_index() / warp_lanes, slab = warp / p.model.pieces;
    if (slab >= p.slab_count) return;
    const auto index = unsigned(warp % p.model.pieces);
    const Layer layer = layer_with(p.model, &Layer::first_piece, index);
    const unsigned columns = pairs_of(layer.output_tiles);
    const unsigned row = (index - layer.first_piece) / columns;
    const unsigned column = (index - layer.first_piece) % columns;
    Piece total;
    for (size_t group = slab; group < p.groups; group += p.slab_count) {
        const float unscale = p.unscales[group];
        Piece piece = weight_grads(global_tiles(p, group), p.group_bands, layer, row, column);
#pragma unroll
        for (unsigned n = 0; n < 32; n++) {
            total.at(n / 16, n / 8 % 2, n % 8) += unscale * piece.at(n / 16, n / 8 % 2, n % 8);
        }
    }
    put_in_slab(p.slabs + slab * p.model.slab_size, layer, row, column, total, 1.0f, false);
}
