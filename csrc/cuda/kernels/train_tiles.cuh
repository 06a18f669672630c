// 16x16 tiles of halves, where they are kept, and their products.
#ifndef TACH_CUDA_TRAIN_TILES_CUH
#define TACH_CUDA_TRAIN_TILES_CUH

#include "cuda/kernels/common.cuh"
#include "cuda/kernels/matrix_load.cuh"
#include "cuda/kernels/train.h"

// A lane's eight values of a tile, in the order of mma's A or of its B.
struct alignas(16) Tile {
    uint32_t words[4];
};

TACH_DEVICE unsigned row_of(unsigned lane, unsigned e) { return lane / 4 + 8 * (e / 2 % 2); }
TACH_DEVICE unsigned column_of(unsigned lane, unsigned e) {
    return 8 * (e / 4) + 2 * (lane % 4) + e % 2;
}

TACH_DEVICE float value_of(const Tile &tile, unsigned e) {
    return half_to_float(uint16_t(tile.words[e / 2] >> 16 * (e % 2)));
}

template <typename Value> TACH_DEVICE Tile tile_of(Value value) {
    Tile tile;
#pragma unroll
    for (unsigned i = 0; i < 4; i++) tile.words[i] = pack_halves(value(2 * i), value(2 * i + 1));
    return tile;
}

TACH_DEVICE Tile load_tile(const uint4 *tiles, size_t index) {
    const uint4 words = tiles[index * warp_lanes + lane_index()];
    return {{words.x, words.y, words.z, words.w}};
}

// The tiles of a group of bands are kept in shared memory or in global memory. `as_b` gives a tile
// as mma's B, which with the middle words swapped is its transpose as A.
struct SharedTiles {
    static constexpr bool is_shared = true;
    uint32_t *words;
    unsigned band_tiles;

    __device__ __forceinline__ uint32_t *at(unsigned band, unsigned place) const {
        return words + (band * band_tiles + place) * 4 * warp_lanes;
    }

    template <bool as_b = false>
    __device__ __forceinline__ Tile load(unsigned band, unsigned place) const {
        Tile tile;
        load_matrices<as_b>(tile.words, at(band, place) + 4 * lane_index());
        return tile;
    }

    __device__ __forceinline__ void store(unsigned band, unsigned place, Tile tile) const {
#pragma unroll
        for (unsigned i = 0; i < 4; i++)
            at(band, place)[i * warp_lanes + lane_index()] = tile.words[i];
    }
};

struct GlobalTiles {
    static constexpr bool is_shared = false;
    uint4 *words;
    unsigned band_tiles;

    template <bool as_b = false>
    __device__ __forceinline__ Tile load(unsigned band, unsigned place) const {
        Tile tile = load_tile(words, band * band_tiles + place);
#pragma unroll
        for (unsigned i = 0; i < 4; i++) {
            if (as_b) tile.words[i] = transpose_halves(tile.words[i]);
        }
        return tile;
    }

    __device__ __forceinline__ void store(unsigned band, unsigned place, Tile tile) const {
        words[size_t(band * band_tiles + place) * warp_lanes + lane_index()] =
            uint4{tile.words[0], tile.words[1], tile.words[2], tile.words[3]};
    }
};

// A warp's piece of a product: two by two tiles of sums.
struct Piece {
    float sums[2][2][2][4] = {};

    __device__ __forceinline__ float &at(unsigned i, unsigned j, unsigned e) {
        return sums[i][j][e / 4][e % 4];
    }
};

// All the loads come first, so that their waits overlap.
template <unsigned steps, typename A, typename B>
TACH_DEVICE void multiply_steps(Piece &piece, unsigned first, A a, B b) {
    Tile left[steps][2], right[steps][2];
#pragma unroll
    for (unsigned n = 0; n < 2 * steps; n++) right[n / 2][n % 2] = b(first + n / 2, n % 2);
#pragma unroll
    for (unsigned n = 0; n < 2 * steps; n++) left[n / 2][n % 2] = a(n % 2, first + n / 2);
#pragma unroll
    for (unsigned n = 0; n < 8 * steps; n++) {
        const unsigned k = n / 8, i = n / 4 % 2, j = n / 2 % 2, half = n % 2;
        multiply_add(piece.sums[i][j][half], left[k][i].words, right[k][j].words[2 * half],
                     right[k][j].words[2 * half + 1]);
    }
}

// Returns the sum of a(i, k) * b(k, j) over k below `depth`.
template <typename A, typename B> TACH_DEVICE Piece multiply(unsigned depth, A a, B b) {
    Piece piece;
    unsigned k = 0;
#pragma unroll 1
    for (; k + 4 <= depth; k += 4) multiply_steps<4>(piece, k, a, b);
    if (depth & 2) multiply_steps<2>(piece, k, a, b);
    if (depth & 1) multiply_steps<1>(piece, depth - 1, a, b);
    return piece;
}

TACH_DEVICE unsigned pairs_of(unsigned tiles) { return (tiles + 1) / 2; }

// Finds the last layer whose `start` is not past `index`.
template <typename T>
TACH_DEVICE tach_fused_layer layer_with(const tach_fused_model &model, T tach_fused_layer::*start,
                                        T index) {
    unsigned low = 0;
    for (unsigned high = model.layer_count; high - low > 1;) {
        const unsigned middle = (low + high) / 2;
        if (model.layers[middle].*start <= index) {
            low = middle;
        } else {
            high = middle;
        }
    }
    return model.layers[low];
}

#endif
