/* Copying, filling and converting. */
#include "cuda/kernels/convert.h"
#include "cuda/ops/map.h"
#include "cuda/ops/operands.h"

static bool repeats_values(const tach_tensor *tensor) {
    for (size_t axis = 0; axis < tensor->rank; axis++) {
        if (tensor->size && tensor->shape[axis] > 1 && !tensor->strides[axis]) return true;
    }
    return false;
}

tach_status tach_cuda_assign(const tach_tensor *x, tach_tensor *y, tach_cuda_stream stream) {
    TACH_NEED(x);
    TACH_NEED(y);
    size_t unused[TACH_MAX_RANK];
    TACH_REQUIRE(tach_broadcast_strides(x, 0, y->rank, y->shape, unused),
                 "%s does not broadcast to %s", TACH_SHAPE_OF(x), TACH_SHAPE_OF(y));
    TACH_REQUIRE(!repeats_values(y), "%s", "y has a stride of 0");
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(x);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION("copy", 0, (x->size + y->size) * sizeof(float), stream);
    return tach_cuda_map((tach_map_function){.kind = TACH_MAP_COPY}, x, NULL, y, stream);
}

tach_status tach_cuda_fill(float value, tach_tensor *y, tach_cuda_stream stream) {
    TACH_NEED(y);
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION("fill", 0, y->size * sizeof(float), stream);
    return tach_cuda_map((tach_map_function){.kind = TACH_MAP_FILL, .constant = value}, NULL, NULL,
                         y, stream);
}

static tach_status convert(tach_cuda_kernel *kernel, const char *region,
                           tach_convert_parameters values, tach_cuda_stream stream) {
    TACH_CUDA_REGION(region, 0, values.count * (sizeof(float) + sizeof(uint16_t)), stream);
    return tach_cuda_launch(kernel, tach_cuda_spread(values.count), &values, stream);
}

tach_status tach_cuda_to_half(const tach_tensor *x, uint16_t *halves, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("convert", "tach_to_half");
    TACH_NEED_ROW_MAJOR(x);
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(x);
    TACH_NEED_ARRAY_ON_GPU(halves, x->size);
    return convert(&kernel, "to_half", (tach_convert_parameters){x->values, halves, x->size},
                   stream);
}

tach_status tach_cuda_from_half(const uint16_t *halves, tach_tensor *y, tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("convert", "tach_to_float");
    TACH_NEED_ROW_MAJOR(y);
    TACH_CUDA_ENTER();
    TACH_NEED_ARRAY_ON_GPU(halves, y->size);
    TACH_NEED_ON_GPU(y);
    return convert(&kernel, "from_half", (tach_convert_parameters){halves, y->values, y->size},
                   stream);
}
