// csrc/cuda/kernels/matrix_load.cuh for the CPU.
#ifndef TACH_CUDA_MATRIX_LOAD_CUH
#define TACH_CUDA_MATRIX_LOAD_CUH

#include "cuda/kernels/primitives.cuh"

// The lanes' offers are the emulator's own memory, so only the caller's load is checked.
[[gnu::noinline, gnu::no_sanitize_thread]] inline void deal_matrices(uint32_t (&words)[4],
                                                                     uint4 row, bool transposed) {
    const emulator::Offer *rows = emulator::exchange("ldmatrix", &row, sizeof row);
    const unsigned g = threadIdx.x % 32 / 4, t = 2 * (threadIdx.x % 4);
    for (unsigned i = 0; i < 4; i++) {
        words[i] = 0;
        for (unsigned e = 0; e < 2; e++) {
            const unsigned r = transposed ? t + e : g, c = transposed ? g : t + e;
            words[i] |= (rows[8 * i + r].words[c / 2] >> 16 * (c % 2) & 0xffff) << 16 * e;
        }
    }
}

template <bool transposed> void load_matrices(uint32_t (&words)[4], const void *row) {
    deal_matrices(words, *static_cast<const uint4 *>(row), transposed);
}

#endif
