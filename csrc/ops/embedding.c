#include <inttypes.h>
#include <string.h>

#include "ops/tensor.h"
#include "profiler/kernel_region.h"

#define NEED_ROWS_OF(table, ids, rows)                                                             \
    do {                                                                                           \
        TACH_NEED_ROW_MAJOR(table);                                                                \
        TACH_NEED_RANK(table, 2);                                                                  \
        TACH_NEED(rows);                                                                           \
        TACH_NEED_LENGTHS(rows, (rows)->shape[0], tach_width(table));                              \
        TACH_NEED_APART(rows, table);                                                              \
        TACH_NEED(ids);                                                                            \
        const int64_t *stray = tach_first_outside(ids, (rows)->shape[0], (table)->shape[0]);       \
        TACH_REQUIRE(!stray, "ids[%td] is %" PRId64 ", but the table has %zu rows", stray - (ids), \
                     *stray, (table)->shape[0]);                                                   \
    } while (0)

tach_status tach_embedding(const tach_tensor *table, const int64_t *ids, tach_tensor *y) {
    NEED_ROWS_OF(table, ids, y);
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
    NEED_ROWS_OF(table_grad, ids, grad);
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
