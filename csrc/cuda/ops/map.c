/* Picks the kernel of map.cu that suits the strides. */
#include "cuda/ops/map.h"

#include "cuda/runtime/launch.h"
#include "ops/tensor.h"

enum { OPERANDS = 3, Y = 2 };

static bool goes_by_fours(const tach_map_parameters *map) {
    const float *const values[OPERANDS] = {map->a, map->b, map->y};
    const size_t last = map->rank - 1;
    if (map->shape[last] % 4) return false;
    for (size_t i = 0; i < OPERANDS; i++) {
        if (i != Y && map->strides[i][last] == 0) continue;
        if (map->strides[i][last] != 1 || (uintptr_t)values[i] % (4 * sizeof(float))) return false;
        for (size_t axis = 0; axis < last; axis++) {
            if (map->strides[i][axis] % 4) return false;
        }
    }
    return true;
}

static void swap(size_t *lengths, size_t first, size_t second) {
    const size_t held = lengths[first];
    lengths[first] = lengths[second];
    lengths[second] = held;
}

/* Returns whether this copy is a transposition large enough for the tiled kernel. If so, its axes
 * are put in that kernel's order. */
static bool arrange_transposition(tach_map_parameters *map) {
    enum { SHORTEST = TACH_TRANSPOSE_TILE / 4 };
    const size_t last = map->rank - 1;
    if (map->function.kind != TACH_MAP_COPY || map->strides[0][last] < 2 ||
        map->strides[Y][last] != 1 || map->shape[last] < SHORTEST) {
        return false;
    }
    for (size_t axis = 0; axis < last; axis++) {
        if (map->strides[0][axis] != 1 || map->shape[axis] < SHORTEST) continue;
        swap(map->shape, axis, last - 1);
        for (size_t i = 0; i < OPERANDS; i++) swap(map->strides[i], axis, last - 1);
        return true;
    }
    return false;
}

static tach_status transpose(const tach_map_parameters *map, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("map", "tach_transpose");
    const size_t side = TACH_TRANSPOSE_TILE;
    const size_t rows = map->shape[map->rank - 2], columns = map->shape[map->rank - 1];
    const size_t tiles = tach_divide_up(rows, side) * tach_divide_up(columns, side);
    const tach_cuda_grid grid = {map->size / (rows * columns) * tiles, TACH_TRANSPOSE_THREADS,
                                 side * (side + 1) * sizeof(float)};
    return tach_cuda_launch(&kernel, grid, map, stream);
}

tach_status tach_cuda_map(tach_map_function function, const tach_tensor *a, const tach_tensor *b,
                          const tach_tensor *y, tach_cuda_stream stream) {
    static tach_cuda_kernel singles = TACH_CUDA_KERNEL("map", "tach_map_singles");
    static tach_cuda_kernel fours = TACH_CUDA_KERNEL("map", "tach_map_fours");
    if (!y->size) return TACH_OK;
    tach_map_parameters map = {.function = function,
                               .a = a ? a->values : NULL,
                               .b = b ? b->values : NULL,
                               .y = y->values,
                               .size = y->size};
    const tach_tensor *const operands[OPERANDS] = {a, b, y};
    for (size_t i = 0; i < OPERANDS; i++) {
        if (operands[i])
            (void)tach_broadcast_strides(operands[i], 0, y->rank, y->shape, map.strides[i]);
    }
    map.rank = tach_merge_axes(y->rank, y->shape, OPERANDS, map.strides, map.shape);
    if (arrange_transposition(&map)) return transpose(&map, stream);
    if (goes_by_fours(&map))
        return tach_cuda_launch(&fours, tach_cuda_spread(map.size / 4), &map, stream);
    return tach_cuda_launch(&singles, tach_cuda_spread(map.size), &map, stream);
}
