/* Making a model on the GPU. */
#include "cuda/mlp/model.h"

#include <stdio.h>
#include <string.h>

#include "core/allocator.h"
#include "cuda/runtime/memory.h"
#include "mlp/layer_checks.h"

static tach_status check_precision(tach_precision precision) {
    if (precision != TACH_INT8) return TACH_OK;
    return TACH_FAIL(TACH_UNSUPPORTED, "int8 does not run on the GPU: use float16 or float32");
}

static tach_status start(tach_cuda_mlp **out) {
    if (!out) return TACH_FAIL(TACH_INVALID_ARGUMENT, "cannot make a model: out is NULL");
    *out = NULL;
    return TACH_OK;
}

static void describe_fused(tach_fused_layers *fused, const tach_layer *layers, size_t first,
                           size_t count) {
    fused->size = tach_measure_fused(layers + first, count - first);
    fused->inputs = layers[first].inputs;
    for (size_t i = first; i < count; i++) fused->weights += layers[i].inputs * layers[i].outputs;
    (void)snprintf(fused->name, sizeof fused->name, "mlp layers %zu to %zu: fused float16", first,
                   count - 1);
}

/* Gives the bytes that the weights take. */
static size_t describe(tach_cuda_mlp *mlp, const tach_layer *layers, size_t count) {
    mlp->inputs = layers[0].inputs;
    mlp->outputs = layers[count - 1].outputs;
    if (mlp->lone_count < count) describe_fused(&mlp->fused, layers, mlp->lone_count, count);
    size_t bytes = mlp->fused.size.units * TACH_FUSED_UNIT_BYTES;
    for (size_t i = 0; i < mlp->lone_count; i++) {
        mlp->lone[i].place = tach_place_lone(&layers[i], mlp->precision, bytes);
        bytes = mlp->lone[i].place.end;
        tach_name_layer(mlp->lone[i].name, i, &layers[i], mlp->precision);
        if (i + 1 < count)
            mlp->hidden_stride = tach_max(mlp->hidden_stride, tach_padded_row(layers[i].outputs));
    }
    return bytes;
}

static tach_status pack_and_upload(tach_cuda_mlp *mlp, const tach_layer *layers, size_t count) {
    const size_t bytes = describe(mlp, layers, count);
    TACH_TRY(tach_cuda_allocate(bytes, NULL, &mlp->packed));
    void *packed = tach_allocate(1, bytes);
    if (!packed) return TACH_OUT_OF_MEMORY;
    memset(packed, 0, bytes);
    if (mlp->lone_count < count) {
        tach_pack_fused(layers + mlp->lone_count, count - mlp->lone_count, packed);
        mlp->fused.first_step = *(const tach_fused_step *)packed;
    }
    for (size_t i = 0; i < mlp->lone_count; i++)
        tach_pack_lone(&layers[i], mlp->precision, &mlp->lone[i].place, packed);
    tach_status status = tach_cuda_upload(mlp->packed.data, packed, bytes, NULL);
    /* After this wait any stream may use the weights. */
    if (status == TACH_OK) status = tach_cuda_synchronize(NULL);
    tach_release(packed);
    return status;
}

tach_status tach_cuda_mlp_create(const tach_layer *layers, size_t count, tach_precision precision,
                                 tach_cuda_mlp **out) {
    TACH_TRY(start(out));
    TACH_TRY(check_precision(precision));
    TACH_TRY(tach_check_layers(layers, count, precision));
    TACH_CUDA_ENTER();
    size_t fused = precision == TACH_FLOAT16 ? tach_count_fusable(layers, count) : 0;
    /* The kernels count units in 32 bits. */
    if (tach_measure_fused(layers + count - fused, fused).units > INT32_MAX) fused = 0;
    tach_cuda_mlp *mlp = tach_allocate(1, sizeof *mlp + (count - fused) * sizeof *mlp->lone);
    if (!mlp) return TACH_OUT_OF_MEMORY;
    *mlp = (tach_cuda_mlp){.precision = precision, .lone_count = count - fused};
    const tach_status status = pack_and_upload(mlp, layers, count);
    if (status == TACH_OK) {
        *out = mlp;
    } else {
        tach_cuda_discard(&mlp->packed, NULL);
        tach_release(mlp);
    }
    return status;
}

tach_status tach_cuda_mlp_from_cpu(const tach_mlp *mlp, tach_cuda_mlp **out) {
    TACH_TRY(start(out));
    if (!mlp) return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_cuda_mlp_from_cpu: mlp is NULL");
    const tach_precision precision = mlp->layers[0].weights.precision;
    TACH_TRY(check_precision(precision));
    size_t floats = 0;
    for (size_t i = 0; i < mlp->layer_count; i++)
        floats += (mlp->layers[i].weights.inputs + 1) * mlp->layers[i].weights.outputs;
    tach_layer *layers =
        tach_allocate(1, mlp->layer_count * sizeof *layers + floats * sizeof(float));
    if (!layers) return TACH_OUT_OF_MEMORY;
    float *weights = (void *)(layers + mlp->layer_count);
    for (size_t i = 0; i < mlp->layer_count; i++) {
        const tach_packed *packed = &mlp->layers[i].weights;
        float *bias = weights + packed->inputs * packed->outputs;
        tach_unpack(packed, weights, bias);
        layers[i] =
            (tach_layer){packed->inputs, packed->outputs, weights, bias, mlp->layers[i].activation};
        weights = bias + packed->outputs;
    }
    const tach_status status = tach_cuda_mlp_create(layers, mlp->layer_count, precision, out);
    tach_release(layers);
    return status;
}

tach_status tach_cuda_mlp_load(const char *path, tach_precision precision, tach_cuda_mlp **out) {
    TACH_TRY(start(out));
    TACH_TRY(check_precision(precision));
    tach_mlp *on_cpu = NULL;
    TACH_TRY(tach_mlp_load(path, precision, &on_cpu));
    const tach_status status = tach_cuda_mlp_from_cpu(on_cpu, out);
    tach_mlp_free(on_cpu);
    return status;
}

void tach_cuda_mlp_free(tach_cuda_mlp *mlp) {
    if (!mlp) return;
    __attribute__((cleanup(tach_cuda_leave))) bool pushed = false;
    /* It fails only where the context is lost, which the next call reports. */
    if (tach_cuda_enter(&pushed) == TACH_OK) (void)tach_cu.cuCtxSynchronize();
    tach_cuda_discard(&mlp->packed, NULL);
    tach_release(mlp);
}

size_t tach_cuda_mlp_input_size(const tach_cuda_mlp *mlp) { return mlp ? mlp->inputs : 0; }
size_t tach_cuda_mlp_output_size(const tach_cuda_mlp *mlp) { return mlp ? mlp->outputs : 0; }
