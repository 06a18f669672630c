#include "cuda/kernels/embedding.h"

#include "cuda/ops/operands.h"
#include "cuda/ops/rows.h"

tach_status tach_cuda_embedding(const tach_tensor *table, const int64_t *ids, tach_tensor *y,
                                tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("embedding", "tach_look_up");
    TACH_TRY(tach_embedding_arguments(__func__, table, ids, y));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(table);
    TACH_NEED_ARRAY_ON_GPU(ids, y->shape[0]);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION("embedding", 0, 2 * y->size * sizeof(float), stream);
    const tach_embedding_parameters job = {tach_cuda_rows_of(y), table->shape[0], ids,
                                           table->values, y->values};
    return tach_cuda_launch(&kernel, tach_cuda_row_grid(job.rows), &job, stream);
}

tach_status tach_cuda_embedding_backward(const int64_t *ids, const tach_tensor *grad,
                                         tach_tensor *table_grad, tach_cuda_stream stream) {
    static tach_cuda_kernel link = TACH_CUDA_KERNEL("embedding", "tach_link_ids");
    static tach_cuda_kernel sum = TACH_CUDA_KERNEL("embedding", "tach_sum_linked_rows");
    static tach_cuda_kernel add = TACH_CUDA_KERNEL("embedding", "tach_add_chunk_sums");
    TACH_TRY(tach_embedding_backward_arguments(__func__, ids, grad, table_grad));
    TACH_CUDA_ENTER();
    TACH_NEED_ARRAY_ON_GPU(ids, grad->shape[0]);
    TACH_NEED_ON_GPU(grad);
    TACH_NEED_ON_GPU(table_grad);
    TACH_CUDA_REGION("embedding_backward", grad->size,
                     (grad->size + table_grad->size) * sizeof(float), stream);
    TACH_TRY(tach_cuda_zero(table_grad->values, table_grad->size * sizeof(float), stream));
    if (!grad->size) return TACH_OK;
    const size_t count = grad->shape[0], table_rows = table_grad->shape[0];
    TACH_CUDA_SCRATCH(tach_id_link, links, count, stream);
    TACH_CUDA_SCRATCH(float, chunk_sums, grad->size, stream);
    const tach_embedding_backward_parameters job = {count,      tach_width(grad),  table_rows,
                                                    ids,        grad->values,      links,
                                                    chunk_sums, table_grad->values};
    const tach_cuda_grid chunks = {tach_divide_up(count, TACH_ID_CHUNK), TACH_ID_CHUNK, 0};
    const tach_cuda_grid owners = {tach_min(table_rows, (size_t)4 * tach_gpu.multiprocessors),
                                   TACH_ID_CHUNK, (1 + TACH_ID_CHUNK) * sizeof(unsigned)};
    TACH_TRY(tach_cuda_launch(&link, chunks, &job, stream));
    TACH_TRY(tach_cuda_launch(&sum, tach_cuda_spread(grad->size), &job, stream));
    return tach_cuda_launch(&add, owners, &job, stream);
}
