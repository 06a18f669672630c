/* Elementwise arithmetic. */
#include "cuda/ops/map.h"
#include "cuda/ops/operands.h"
#include "ops/region_names.h"

tach_status tach_cuda_binary(tach_binary_op op, const tach_tensor *a, const tach_tensor *b,
                             tach_tensor *y, tach_cuda_stream stream) {
    size_t unused[2][TACH_MAX_RANK];
    TACH_TRY(tach_binary_arguments(__func__, op, a, b, y, unused));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(a);
    TACH_NEED_ON_GPU(b);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION(tach_binary_region(op), y->size, (a->size + b->size + y->size) * sizeof(float),
                     stream);
    return tach_cuda_map((tach_map_function){.kind = TACH_MAP_BINARY, .choice = op}, a, b, y,
                         stream);
}

static tach_status map_one(const char *region, tach_map_function function, const tach_tensor *x,
                           tach_tensor *y, tach_cuda_stream stream) {
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(x);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION(region, y->size, 2 * y->size * sizeof(float), stream);
    return tach_cuda_map(function, x, NULL, y, stream);
}

tach_status tach_cuda_unary(tach_unary_op op, const tach_tensor *x, tach_tensor *y,
                            tach_cuda_stream stream) {
    static const char *const names[] = {"abs", "exp", "log", "sqrt"};
    TACH_REQUIRE((unsigned)op <= TACH_SQRT, "unknown operation %d", (int)op);
    TACH_NEED(x);
    TACH_NEED_LIKE(y, x);
    return map_one(names[op], (tach_map_function){.kind = TACH_MAP_UNARY, .choice = op}, x, y,
                   stream);
}

tach_status tach_cuda_power(const tach_tensor *x, float exponent, tach_tensor *y,
                            tach_cuda_stream stream) {
    TACH_NEED(x);
    TACH_NEED_LIKE(y, x);
    return map_one("power", (tach_map_function){.kind = TACH_MAP_POWER, .constant = exponent}, x, y,
                   stream);
}
