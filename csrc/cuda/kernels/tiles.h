/* The sizes of tiles.cuh. */
#ifndef TACH_CUDA_KERNELS_TILES_H
#define TACH_CUDA_KERNELS_TILES_H

enum {
    TACH_TILE_SIDE = 64,
    TACH_TILE_THREADS = 256,
    TACH_TILE_DEPTH = 32,
    TACH_TILE_PITCH = TACH_TILE_SIDE + 4,
    /* Shared memory for the two operands of a product, and for a result that feeds another. */
    TACH_TILE_OPERAND_BYTES = 2 * TACH_TILE_DEPTH * TACH_TILE_PITCH * 4,
    TACH_TILE_RESULT_BYTES = TACH_TILE_SIDE * TACH_TILE_PITCH * 4
};

#endif
