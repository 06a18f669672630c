// The ldmatrix instruction. The emulator has its own version of this header.
#ifndef TACH_CUDA_MATRIX_LOAD_CUH
#define TACH_CUDA_MATRIX_LOAD_CUH

#include "cuda/kernels/primitives.cuh"

// Loads four 8x8 matrices of halves from shared memory. Lane 8i + r points at the 16 bytes of row r
// of matrix i, and words[i] gets (g, t) and (g, t + 1) of that matrix, or of its transpose.
template <bool transposed> TACH_DEVICE void load_matrices(uint32_t (&words)[4], const void *row) {
    const auto address = uint32_t(__cvta_generic_to_shared(row));
    if (transposed) {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(address)
                     : "memory");
    } else {
        asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                     : "=r"(words[0]), "=r"(words[1]), "=r"(words[2]), "=r"(words[3])
                     : "r"(address)
                     : "memory");
    }
}

#endif
