#include "cuda/kernels/updates.h"
#include "cuda/ops/operands.h"

tach_status tach_cuda_adamw_update(tach_adamw_step step, tach_tensor *parameter,
                                   const tach_tensor *grad, tach_tensor *mean, tach_tensor *square,
                                   tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("updates", "tach_adamw_values");
    TACH_TRY(tach_adamw_arguments(__func__, step, parameter, grad, mean, square));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(parameter);
    TACH_NEED_ON_GPU(grad);
    TACH_NEED_ON_GPU(mean);
    TACH_NEED_ON_GPU(square);
    const size_t size = parameter->size;
    TACH_CUDA_REGION("adamw_update", 14 * size, 7 * size * sizeof(float), stream);
    const tach_adamw_parameters job = {tach_adamw_factors_of(step),
                                       size,
                                       parameter->values,
                                       grad->values,
                                       mean->values,
                                       square->values};
    return tach_cuda_launch(&kernel, tach_cuda_spread(size), &job, stream);
}

tach_status tach_cuda_sgd_update(tach_sgd_step step, tach_tensor *parameter,
                                 const tach_tensor *grad, tach_tensor *velocity,
                                 tach_cuda_stream stream) {
    static tach_cuda_kernel kernel = TACH_CUDA_KERNEL("updates", "tach_sgd_values");
    TACH_TRY(tach_sgd_arguments(__func__, step, parameter, grad, velocity));
    TACH_CUDA_ENTER();
    TACH_NEED_ON_GPU(parameter);
    TACH_NEED_ON_GPU(grad);
    TACH_NEED_ON_GPU(velocity);
    const size_t size = parameter->size;
    TACH_CUDA_REGION("sgd_update", 6 * size, (velocity ? 5 : 3) * size * sizeof(float), stream);
    const tach_sgd_parameters job = {
        (float)step.learning_rate, (float)step.momentum, (float)step.weight_decay,    size,
        parameter->values,         grad->values,         tach_tensor_values(velocity)};
    return tach_cuda_launch(&kernel, tach_cuda_spread(size), &job, stream);
}
