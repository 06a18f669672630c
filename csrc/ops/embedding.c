#include <inttypes.h>
#include <string.h>

#include "ops/arguments.h"
#include "profiler/kernel_region.h"

#define NEED_IDS_WITHIN(table, ids, rows)                                                          \
    do {                                                                                           \
        const int64_t *stray = tach_first_outside(ids, (rows)->shape[0], (table)->shape[0]);       \
        TACH_REQUIRE(!stray, "ids[%td] is %" PRId64 ", but the table has %zu rows", stray - (ids), \
                     *stray, (table)->shape[0]);                                                   \
    } while (0)

tach_status tach_embedding(const tach_tensor *table, const int64_t *ids, tach_tensor *y) {
    TACH_TRY(tach_embedding_arguments(__func__, table, ids, y));
    NEED_IDS_WITHIN(table, ids, y);
    TACH_KERNEL_REGION("embedding", 0, 2 * y->size * sizeof(float));
    const size_t width = tach_width(y);
    for (size_t i = 0; i < y->shape[0]; i++) {
        memcpy(y->values + i * width, table->values + (size_t)ids[i] * width,
               width * sizeof(float));
    }
    return TACH_OK;
}

tach_status tach_embedding_backward(const int64_t *ids, const tach_tensor *grad,
                                    tach_tensor *table_grad) {
    TACH_TRY(tach_embedding_backward_arguments(__func__, ids, grad, table_grad));
    NEED_IDS_WITHIN(table_grad, ids, grad);
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_active_kernels(&kernels));
    TACH_KERNEL_REGION("embedding_backward", grad->size,
                       (grad->size + table_grad->size) * sizeof(float));
    const size_t width = tach_width(grad);
    memset(table_grad->values, 0, table_grad->size * sizeof(float));
    for (size_t i = 0; i < grad->shape[0]; i++) {
        float *row = table_grad->values + (size_t)ids[i] * width;
        kernels->elementwise->binary(TACH_ADD, (tach_run){row, 1},
                                     (tach_run){grad->values + i * width, 1}, row, width);
    }
    return TACH_OK;
}
