/* Activations and their gradients. */
#include "cuda/kernels/softmax.h"
#include "cuda/ops/activations.h"
#include "cuda/ops/map.h"
#include "cuda/ops/operands.h"
#include "cuda/ops/rows.h"
#include "ops/region_names.h"

tach_status tach_cuda_activate(tach_activation activation, const tach_tensor *x, tach_tensor *y,
                               tach_cuda_stream stream) {
    static tach_cuda_kernel softmax = TACH_CUDA_KERNEL("softmax", "tach_softmax_rows");
    TACH_TRY(tach_activate_arguments(__func__, activation, x, y));
    TACH_TRY(tach_cuda_check_activation(activation));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(x);
    TACH_NEED_ON_GPU(y);
    TACH_CUDA_REGION(tach_activation_region(activation, false), x->size,
                     2 * x->size * sizeof(float), stream);
    if (activation != TACH_SOFTMAX) {
        const tach_map_function function = {.kind = TACH_MAP_ACTIVATE, .choice = activation};
        return tach_cuda_map(function, x, NULL, y, stream);
    }
    const tach_softmax_parameters job = {tach_cuda_rows_of(x), tach_width(x), false, x->values,
                                         y->values};
    return tach_cuda_launch(&softmax, tach_cuda_row_grid(job.rows), &job, stream);
}

tach_status tach_cuda_activate_backward(tach_activation activation, const tach_tensor *saved,
                                        const tach_tensor *grad, tach_tensor *x_grad,
                                        tach_cuda_stream stream) {
    static tach_cuda_kernel softmax = TACH_CUDA_KERNEL("softmax", "tach_softmax_rows_backward");
    TACH_TRY(tach_activate_backward_arguments(__func__, activation, saved, grad, x_grad));
    TACH_TRY(tach_cuda_check_activation(activation));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(saved);
    TACH_NEED_ON_GPU(grad);
    TACH_NEED_ON_GPU(x_grad);
    TACH_CUDA_REGION(tach_activation_region(activation, true), grad->size,
                     3 * grad->size * sizeof(float), stream);
    if (activation != TACH_SOFTMAX) {
        const tach_map_function function = {.kind = TACH_MAP_ACTIVATE_BACKWARD,
                                            .choice = activation};
        return tach_cuda_map(function, saved, grad, x_grad, stream);
    }
    const tach_softmax_backward_parameters job = {tach_cuda_rows_of(saved), saved->values,
                                                  grad->values, x_grad->values};
    return tach_cuda_launch(&softmax, tach_cuda_row_grid(job.rows), &job, stream);
}
