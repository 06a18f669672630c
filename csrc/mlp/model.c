/* Packing layers into a model. */
#include "mlp/model.h"

#include <stdio.h>

#include "core/allocator.h"
#include "core/error.h"
#include "kernels/dense.h"
#include "mlp/layer_checks.h"
#include "profiler/nvtx.h"

void tach_name_layer(tach_layer_name name, size_t index, const tach_layer *layer,
                     tach_precision precision) {
    static const char *const precisions[] = {"float32", "float16", "int8"};
    (void)snprintf(name, sizeof(tach_layer_name), "mlp layer %zu: %zux%zu %s %s", index,
                   layer->inputs, layer->outputs, tach_activation_names[layer->activation],
                   precisions[precision]);
}

static tach_status add_layer(tach_mlp *mlp, const tach_layer *layer, tach_precision precision) {
    tach_packed_layer *packed = &mlp->layers[mlp->layer_count];
    TACH_TRY(tach_pack(layer, precision, &packed->weights));
    packed->activation = layer->activation;
    tach_name_layer(mlp->names[mlp->layer_count], mlp->layer_count, layer, precision);
    tach_row_needs *needs = &mlp->needs;
    if (mlp->layer_count > 0) {
        needs->hidden_stride = tach_max(needs->hidden_stride, tach_odd_lines(layer->inputs));
    }
    needs->scratch_bytes =
        tach_max(needs->scratch_bytes, tach_dense_scratch_bytes(&packed->weights));
    mlp->weight_bytes += tach_packed_bytes(&packed->weights);
    mlp->layer_count++;
    return TACH_OK;
}

tach_status tach_mlp_create(const tach_layer *layers, size_t count, tach_precision precision,
                            tach_mlp **out) {
    if (!out) return TACH_FAIL(TACH_INVALID_ARGUMENT, "tach_mlp_create: out is NULL");
    *out = NULL;
    TACH_TRY(tach_check_layers(layers, count, precision));
    /* Chooses the kernels and looks for an NVTX tool now, so that no forward pass has to. */
    const tach_kernels *kernels = NULL;
    TACH_TRY(tach_active_kernels(&kernels));
    (void)tach_nvtx_attach();

    const size_t layer_bytes = sizeof(tach_packed_layer) + sizeof(tach_layer_name);
    tach_mlp *mlp = tach_allocate(1, sizeof *mlp + count * layer_bytes);
    if (!mlp) return TACH_OUT_OF_MEMORY;
    *mlp = (tach_mlp){.names = (tach_layer_name *)(mlp->layers + count)};
    for (size_t i = 0; i < count; i++) {
        const tach_status status = add_layer(mlp, &layers[i], precision);
        if (status != TACH_OK) {
            tach_mlp_free(mlp);
            return status;
        }
    }
    *out = mlp;
    return TACH_OK;
}

void tach_mlp_free(tach_mlp *mlp) {
    if (!mlp) return;
    for (size_t i = 0; i < mlp->layer_count; i++) tach_release(mlp->layers[i].weights.panels);
    tach_release((void *)mlp->labels);
    tach_release(mlp);
}

size_t tach_mlp_input_size(const tach_mlp *mlp) { return mlp ? mlp->layers[0].weights.inputs : 0; }

size_t tach_mlp_output_size(const tach_mlp *mlp) {
    return mlp ? mlp->layers[mlp->layer_count - 1].weights.outputs : 0;
}
