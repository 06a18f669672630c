/* Creates and frees a model on the GPU, and plans which layers run in one kernel. */
#include "cuda/mlp/model.h"

#include <stdio.h>
#include <string.h>

#include "core/allocator.h"
#include "cuda/ops/activations.h"
#include "cuda/runtime/memory.h"
#include "cuda/sharing/fence.h"

static tach_status check_precision(tach_precision precision) {
    if (precision != TACH_INT8) return TACH_OK;
    return TACH_FAIL(TACH_UNSUPPORTED, "int8 does not run on the GPU: use float16 or float32");
}

static tach_status start(tach_cuda_mlp **out) {
    if (!out) return TACH_FAIL(TACH_INVALID_ARGUMENT, "cannot make a model: out is NULL");
    *out = NULL;
    return TACH_OK;
}

/* Describes a stage of `count` layers from `first` on, and reserves its part of `*bytes`. */
static tach_cuda_stage make_stage(const tach_layer *layers, size_t first, size_t count,
                                  bool is_fused, tach_precision precision, size_t *bytes) {
    tach_cuda_stage stage = {first, count, layers[first].inputs, layers[first + count - 1].outputs,
                             .is_fused = is_fused};
    for (size_t i = first; i < first + count; i++)
        stage.weight_count += layers[i].inputs * layers[i].outputs;
    if (!is_fused) {
        stage.lone = tach_place_lone(&layers[first], precision, *bytes);
        *bytes = stage.lone.end;
        tach_name_layer(stage.name, first, &layers[first], precision);
        return stage;
    }
    stage.fused.offset = tach_round_up(*bytes, TACH_PACKED_PART_ALIGNMENT);
    stage.fused.size = tach_measure_fused(layers + first, count);
    *bytes = stage.fused.offset + stage.fused.size.units * TACH_FUSED_UNIT_BYTES;
    (void)snprintf(stage.name, sizeof stage.name, "mlp layers %zu to %zu: fused float16", first,
                   first + count - 1);
    return stage;
}

static void add_stage(tach_cuda_plan *plan, tach_cuda_stage stage) {
    plan->stages[plan->count++] = stage;
}

/* Fills in both plans, and returns the size of the packed weights. Stages that the plans have in
 * common share their weights. */
static size_t make_plans(tach_cuda_mlp *mlp, const tach_layer *layers, size_t count) {
    size_t fusable = mlp->precision == TACH_FLOAT16 ? tach_count_fusable(layers, count) : 0;
    /* The kernels count units in 32 bits. */
    if (tach_measure_fused(layers + count - fusable, fusable).units > INT32_MAX) fusable = 0;
    tach_cuda_plan *small = &mlp->small_batches, *large = &mlp->large_batches;
    size_t bytes = 0, next = 0;
    for (; next < count - fusable; next++) {
        const tach_cuda_stage lone = make_stage(layers, next, 1, false, mlp->precision, &bytes);
        add_stage(small, lone);
        add_stage(large, lone);
    }
    if (!fusable) return bytes;
    const tach_cuda_stage whole = make_stage(layers, next, fusable, true, mlp->precision, &bytes);
    add_stage(small, whole);
    while (next < count) {
        const size_t fitting =
            tach_count_fitting(layers + next, count - next, tach_gpu.shared_bytes);
        const size_t taken = tach_max(fitting, 1);
        add_stage(large, fitting == fusable ? whole
                                            : make_stage(layers, next, taken, fitting > 0,
                                                         mlp->precision, &bytes));
        next += taken;
    }
    return bytes;
}

static void pack_stage(tach_cuda_stage *stage, const tach_layer *layers, tach_precision precision,
                       char *packed) {
    const tach_layer *first = layers + stage->first_layer;
    if (stage->is_fused) {
        tach_pack_fused(first, stage->layer_count, packed + stage->fused.offset);
        memcpy(&stage->fused.first_step, packed + stage->fused.offset, sizeof(tach_fused_step));
    } else {
        tach_pack_lone(first, precision, &stage->lone, packed);
    }
}

static tach_status pack_and_upload(tach_cuda_mlp *mlp, const tach_layer *layers, size_t count) {
    const size_t bytes = make_plans(mlp, layers, count);
    TACH_TRY(tach_cuda_allocate(bytes, NULL, &mlp->packed));
    char *packed = tach_allocate(1, bytes);
    if (!packed) return TACH_OUT_OF_MEMORY;
    memset(packed, 0, bytes);
    const tach_cuda_plan *small = &mlp->small_batches, *large = &mlp->large_batches;
    for (size_t i = 0; i < small->count; i++)
        pack_stage(&small->stages[i], layers, mlp->precision, packed);
    /* The plans differ only from the last stage of the first one on. */
    for (size_t i = small->count - small->stages[small->count - 1].is_fused; i < large->count; i++)
        pack_stage(&large->stages[i], layers, mlp->precision, packed);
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
    TACH_TRY(tach_cuda_check_layers(layers, count, precision));
    TACH_CUDA_ENTER();
    tach_cuda_mlp *mlp = tach_allocate(1, sizeof *mlp + 2 * count * sizeof *mlp->stages);
    if (!mlp) return TACH_OUT_OF_MEMORY;
    *mlp = (tach_cuda_mlp){precision, layers[0].inputs, layers[count - 1].outputs,
                           .small_batches.stages = mlp->stages,
                           .large_batches.stages = mlp->stages + count};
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
    const tach_precision precision = mlp->graph->precision;
    TACH_TRY(check_precision(precision));
    const size_t count = mlp->graph->node_count;
    size_t floats = 0;
    for (size_t i = 0; i < count; i++)
        floats +=
            (tach_mlp_layer(mlp, i)->weights.inputs + 1) * tach_mlp_layer(mlp, i)->weights.outputs;
    tach_layer *layers = tach_allocate(1, count * sizeof *layers + floats * sizeof(float));
    if (!layers) return TACH_OUT_OF_MEMORY;
    float *weights = (void *)(layers + count);
    for (size_t i = 0; i < count; i++) {
        const tach_packed *packed = &tach_mlp_layer(mlp, i)->weights;
        float *bias = weights + packed->inputs * packed->outputs;
        tach_unpack(packed, weights, bias);
        layers[i] = (tach_layer){packed->inputs, packed->outputs, weights, bias,
                                 tach_mlp_layer(mlp, i)->activation};
        weights = bias + packed->outputs;
    }
    const tach_status status = tach_cuda_mlp_create(layers, count, precision, out);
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
    tach_cuda_wait_for_all();
    tach_cuda_discard(&mlp->packed, NULL);
    tach_release(mlp);
}

void tach_cuda_mlp_discard(tach_cuda_mlp *mlp) {
    tach_cuda_discard_shared(&mlp->packed);
    tach_release(mlp);
}

size_t tach_cuda_mlp_input_size(const tach_cuda_mlp *mlp) { return mlp ? mlp->inputs : 0; }
size_t tach_cuda_mlp_output_size(const tach_cuda_mlp *mlp) { return mlp ? mlp->outputs : 0; }
