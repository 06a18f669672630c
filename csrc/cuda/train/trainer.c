/* Creates and frees a trainer on the GPU, and manages its memory. */
#include "cuda/train/trainer.h"

#include "core/allocator.h"
#include "cuda/ops/activations.h"
#include "ops/tensor.h"

enum { ALIGNMENT = 256 };

void *tach_cut(tach_cutter *cutter, size_t count, size_t size) {
    void *array = cutter->block && count ? cutter->block + cutter->bytes : NULL;
    size_t bytes = 0;
    if (__builtin_mul_overflow(count, size, &bytes) || bytes > PTRDIFF_MAX ||
        __builtin_add_overflow(cutter->bytes, tach_round_up(bytes, ALIGNMENT), &cutter->bytes)) {
        cutter->bytes = SIZE_MAX;
    }
    return array;
}

tach_status tach_use_workspace(tach_cuda_trainer *trainer, tach_cutter *cutter) {
    if (cutter->bytes > trainer->workspace.bytes) {
        TACH_TRY(tach_cuda_free(&trainer->workspace, trainer->stream));
        TACH_TRY(tach_cuda_allocate(cutter->bytes, trainer->stream, &trainer->workspace));
    }
    *cutter = (tach_cutter){trainer->workspace.data, 0};
    return TACH_OK;
}

static size_t cut_state(tach_cuda_trainer *trainer) {
    const size_t count = tach_parameter_count(trainer);
    const size_t arrays = tach_optimizer_arrays(&trainer->host->options);
    tach_cutter cutter = {trainer->state.data, 0};
    trainer->parameters = tach_cut(&cutter, count, sizeof(float));
    trainer->means = tach_cut(&cutter, arrays > 0 ? count : 0, sizeof(float));
    trainer->squares = tach_cut(&cutter, arrays > 1 ? count : 0, sizeof(float));
    trainer->counts = tach_cut(&cutter, 1, sizeof *trainer->counts);
    return cutter.bytes;
}

static tach_status fill(tach_cuda_trainer *trainer) {
    TACH_TRY(tach_cuda_allocate(cut_state(trainer), trainer->stream, &trainer->state));
    TACH_TRY(tach_cuda_zero(trainer->state.data, cut_state(trainer), trainer->stream));
    TACH_TRY(tach_cuda_upload(trainer->parameters, trainer->host->parameters,
                              tach_parameter_count(trainer) * sizeof(float), trainer->stream));
    if (trainer->precision == TACH_FLOAT32) return TACH_OK;
    return (tach_fused_takes(trainer->host) ? tach_fused_prepare : tach_layered_prepare)(trainer);
}

tach_status tach_cuda_trainer_create(const tach_layer *layers, size_t count,
                                     const tach_train_options *options, tach_precision precision,
                                     tach_cuda_stream stream, tach_cuda_trainer **out) {
    TACH_NEED(out);
    *out = NULL;
    TACH_NEED(options);
    if (precision == TACH_INT8) {
        return TACH_FAIL(TACH_UNSUPPORTED, "training is in float32 or float16, not int8");
    }
    TACH_REQUIRE((unsigned)precision <= TACH_FLOAT16, "unknown precision %d", (int)precision);
    TACH_TRY(tach_cuda_check_layers(layers, count, precision));
    TACH_CUDA_ENTER();
    tach_cuda_trainer *trainer = tach_allocate(1, sizeof *trainer);
    if (!trainer) return TACH_OUT_OF_MEMORY;
    *trainer = (tach_cuda_trainer){.stream = stream, .precision = precision};
    tach_status status = tach_trainer_make(layers, count, options, false, &trainer->host);
    if (status == TACH_OK) status = fill(trainer);
    if (status != TACH_OK) {
        tach_cuda_trainer_free(trainer);
        return status;
    }
    *out = trainer;
    return TACH_OK;
}

void tach_cuda_trainer_free(tach_cuda_trainer *trainer) {
    if (!trainer) return;
    tach_cuda_discard(&trainer->workspace, trainer->stream);
    tach_cuda_discard(&trainer->halves, trainer->stream);
    tach_cuda_discard(&trainer->state, trainer->stream);
    tach_trainer_free(trainer->host);
    tach_release(trainer);
}

void tach_cuda_trainer_set_stop(tach_cuda_trainer *trainer, bool (*should_stop)(void *context),
                                void *context) {
    if (trainer) tach_trainer_set_stop(trainer->host, should_stop, context);
}

tach_status tach_cuda_trainer_layers(tach_cuda_trainer *trainer, const tach_layer **out) {
    TACH_NEED(out);
    *out = NULL;
    TACH_NEED(trainer);
    TACH_TRY(tach_cuda_download(trainer->host->parameters, trainer->parameters,
                                tach_parameter_count(trainer) * sizeof(float), trainer->stream));
    *out = trainer->host->layers;
    return TACH_OK;
}
