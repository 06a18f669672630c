#include "cuda/arrays/arrays.h"

#include "cuda/runtime/launch.h"
#include "cuda/runtime/memory.h"

enum { FOLD_RUN = 32 };

static size_t runs_of(size_t length, size_t run) { return length / run + (length % run != 0); }

/* Finds the array's stride along the axis `from_last` places before its last, when that axis is
 * broadcast to `length`. */
static tach_status stride_of(const tach_array *array, size_t from_last, size_t length,
                             int64_t *stride) {
    *stride = 0;
    if (array->is_number || from_last >= array->rank) return TACH_OK;
    const size_t axis = array->rank - 1 - from_last;
    if (array->shape[axis] == 1) return TACH_OK;
    *stride = array->strides[axis];
    if (array->shape[axis] == length) return TACH_OK;
    return TACH_FAIL(TACH_INVALID_ARGUMENT, "a length of %zu does not broadcast to %zu",
                     array->shape[axis], length);
}

/* Adds an axis, and merges it with the previous one if they are contiguous in every operand. */
static tach_status add_axis(tach_array_map_parameters *map, size_t length, const int64_t *strides) {
    bool continues = map->rank > 0;
    for (size_t k = 0; continues && k < TACH_MAP_OPERANDS; k++) {
        const unsigned inner = map->rank - 1;
        continues = strides[k] == map->operands[k].strides[inner] * (int64_t)map->shape[inner];
    }
    if (continues) {
        map->shape[map->rank - 1] *= length;
        return TACH_OK;
    }
    if (map->rank == TACH_MAP_RANK) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "a tensor on the GPU has at most %d axes",
                         TACH_MAP_RANK);
    }
    for (size_t k = 0; k < TACH_MAP_OPERANDS; k++) map->operands[k].strides[map->rank] = strides[k];
    map->shape[map->rank++] = length;
    return TACH_OK;
}

tach_status tach_cuda_array_map(tach_array_map_op op, bool in_floats,
                                const tach_array arrays[TACH_MAP_OPERANDS]) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("arrays", "tach_array_map");
    const tach_array *y = arrays;
    tach_array_map_parameters map = {.op = op, .in_floats = in_floats, .count = 1};
    for (size_t k = 0; k < TACH_MAP_OPERANDS; k++) {
        const tach_array *x = &arrays[k];
        if (!x->is_number && x->rank > y->rank) {
            return TACH_FAIL(TACH_INVALID_ARGUMENT, "%zu axes do not broadcast to %zu", x->rank,
                             y->rank);
        }
        map.operands[k] = x->is_number
                              ? (tach_array_map_operand){.real = x->real, .whole = x->whole}
                              : (tach_array_map_operand){.values = x->values, .type = x->type};
    }
    for (size_t from_last = 0; from_last < y->rank; from_last++) {
        const size_t length = y->shape[y->rank - 1 - from_last];
        int64_t strides[TACH_MAP_OPERANDS];
        for (size_t k = 0; k < TACH_MAP_OPERANDS; k++) {
            TACH_TRY(stride_of(&arrays[k], from_last, length, &strides[k]));
        }
        map.count *= length;
        if (length > 1) TACH_TRY(add_axis(&map, length, strides));
    }
    return tach_cuda_launch(&kernel, tach_cuda_spread(map.count), &map, NULL);
}

// NOLINTNEXTLINE(misc-no-recursion): each level is FOLD_RUN times shorter
static tach_status fold_all(tach_array_fold_parameters fold) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("arrays", "tach_array_fold");
    fold.parts = fold.length > FOLD_RUN ? runs_of(fold.length, FOLD_RUN) : 1;
    const size_t count = fold.outer * fold.parts * fold.inner;
    if (fold.parts == 1) return tach_cuda_launch(&kernel, tach_cuda_spread(count), &fold, NULL);
    TACH_CUDA_SCRATCH(int64_t, partial, fold.result_places ? 2 * count : count, NULL);
    tach_array_fold_parameters first = fold;
    first.results = partial;
    first.result_places = fold.result_places && count ? partial + count : NULL;
    TACH_TRY(tach_cuda_launch(&kernel, tach_cuda_spread(count), &first, NULL));
    fold.type = fold.result_type;
    fold.length = fold.parts;
    fold.values = first.results;
    fold.places = first.result_places;
    return fold_all(fold);
}

tach_status tach_cuda_array_fold(tach_array_fold_parameters fold) {
    fold.places = NULL;
    return fold_all(fold);
}

// NOLINTNEXTLINE(misc-no-recursion): each level is TACH_SCAN_RUN times shorter
tach_status tach_cuda_array_scan(const void *values, tach_value_type type, size_t count,
                                 int64_t *sums_before, int64_t *total) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("arrays", "tach_array_scan");
    const size_t runs = runs_of(count, TACH_SCAN_RUN);
    const tach_cuda_grid grid = tach_cuda_spread(runs);
    tach_array_scan_parameters scan = {.type = type, .count = count, .values = values};
    if (runs <= 1) {
        scan.sums_before = sums_before;
        scan.ends = total;
        return tach_cuda_launch(&kernel, grid, &scan, NULL);
    }
    TACH_CUDA_SCRATCH(int64_t, run_sums, 2 * runs, NULL);
    scan.ends = run_sums;
    TACH_TRY(tach_cuda_launch(&kernel, grid, &scan, NULL));
    TACH_TRY(tach_cuda_array_scan(run_sums, TACH_INT64S, runs, run_sums + runs, total));
    scan.starts = run_sums + runs;
    scan.sums_before = sums_before;
    scan.ends = NULL;
    return tach_cuda_launch(&kernel, grid, &scan, NULL);
}
