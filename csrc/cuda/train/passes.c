/* Epochs, evaluations and single steps: checking the data, queueing batches, reading the score. */
#include <math.h>

#include "core/allocator.h"
#include "cuda/runtime/region.h"
#include "cuda/train/trainer.h"
#include "ops/tensor.h"

/* A wait after this many batches bounds the work that follows a stop or a divergence. */
#define BATCHES_AHEAD ((size_t)32)
#define EVALUATED_VALUES ((size_t)1 << 24)

static tach_cuda_kernel add_to_tally = TACH_CUDA_KERNEL("train_update", "tach_train_add_to_tally");

static const tach_layer *last_layer(const tach_trainer *host) {
    return &host->layers[host->layer_count - 1];
}

static uint64_t flops_of_row(const tach_trainer *host, bool learns) {
    uint64_t flops = 0;
    for (size_t i = 0; i < host->layer_count; i++) {
        const uint64_t products = !learns ? 1 : i == 0 ? 2 : 3;
        flops += 2 * products * host->layers[i].inputs * host->layers[i].outputs;
    }
    return flops;
}

/* Counts the batch, the parameters and the optimizer's state. A step writes the last two as well.
 */
static uint64_t bytes_of_batch(const tach_cuda_trainer *trainer, const tach_dataset *data,
                               bool learns) {
    const tach_trainer *host = trainer->host;
    const size_t target =
        data->labels ? sizeof(int64_t) : last_layer(host)->outputs * sizeof(float);
    const size_t arrays = learns ? 2 * (1 + tach_optimizer_arrays(&host->options)) : 1;
    return data->rows * (host->layers[0].inputs * sizeof(float) + target) +
           arrays * tach_parameter_count(trainer) * sizeof(float);
}

static tach_status queue_batch(tach_cuda_trainer *trainer, tach_train_batch batch,
                               tach_train_tally *tally, bool learns) {
    tach_trainer *host = trainer->host;
    const tach_train_options *options = &host->options;
    const tach_layer *last = last_layer(host);
    const double rows = (double)batch.data.rows;
    const double grad_share =
        options->loss == TACH_CROSS_ENTROPY ? 1 / rows : 2 / (rows * (double)last->outputs);
    tach_train_update update = {
        .scoring = {batch, options->loss, last->activation, (unsigned)last->outputs,
                    .tally = tally},
        .optimizer = options->optimizer,
        .learning_rate = (float)options->learning_rate,
        .momentum = (float)options->momentum,
        .l2 = (float)options->l2,
        .grad_share = (float)grad_share,
        .step = host->steps + 1,
        .cancelled_steps = &trainer->counts->cancelled_steps,
        .parameters = trainer->parameters,
        .means = trainer->means,
        .squares = trainer->squares,
    };
    TACH_CUDA_REGION(learns ? "train_step" : "train_evaluate",
                     batch.data.rows * flops_of_row(host, learns),
                     bytes_of_batch(trainer, &batch.data, learns), trainer->stream);
    TACH_TRY(
        (trainer->fused.layers ? tach_fused_batch : tach_layered_batch)(trainer, &update, learns));
    host->steps += learns;
    if (learns) return TACH_OK;
    return tach_cuda_launch(&add_to_tally, (tach_cuda_grid){1, 32, 0}, &update.scoring,
                            trainer->stream);
}

/* The loss and the accuracy are means over `rows`. */
static tach_status score_of(const tach_cuda_trainer *trainer, const tach_train_tally *tally,
                            size_t rows, const char *other_cause, tach_score *score) {
    *score = (tach_score){tally->sums.loss / (double)rows, tally->sums.right / (double)rows};
    if (!tally->closed) return TACH_OK;
    return TACH_FAIL(TACH_DIVERGED,
                     "the loss is %g after %zu rows: the data are not finite, %s%sor the learning "
                     "rate is too high",
                     score->loss, tally->rows, other_cause,
                     trainer->precision == TACH_FLOAT16 ? "a value is beyond float16's range, "
                                                        : "");
}

static tach_status check_data(const tach_dataset *data) {
    TACH_TRY(tach_check_dataset(data));
    TACH_TRY(tach_cuda_check_pointer(data->x, "x"));
    if (((uintptr_t)data->x | (uintptr_t)data->targets) % sizeof(float) ||
        (uintptr_t)data->labels % sizeof(int64_t)) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT,
                         "an array of the data set is not aligned to its type");
    }
    if (data->labels) return tach_cuda_check_pointer(data->labels, "labels");
    return tach_cuda_check_pointer(data->targets, "targets");
}

/* Labels are checked on the host before any step, so that the error can name the wrong one. */
static tach_status check_labels(const tach_cuda_trainer *trainer, const tach_dataset *data) {
    int64_t *labels = tach_allocate(data->rows, sizeof *labels);
    if (!labels) return TACH_OUT_OF_MEMORY;
    tach_status status =
        tach_cuda_download(labels, data->labels, data->rows * sizeof *labels, trainer->stream);
    if (status == TACH_OK)
        status = tach_check_labels(labels, data->rows, last_layer(trainer->host)->outputs);
    tach_release(labels);
    return status;
}

static tach_status shuffle(tach_cuda_trainer *trainer, size_t *on_device, size_t rows) {
    size_t *order = tach_allocate(rows, sizeof *order);
    if (!order) return TACH_OUT_OF_MEMORY;
    tach_order_rows(trainer->host, order, rows);
    const tach_status status =
        tach_cuda_upload(on_device, order, rows * sizeof *order, trainer->stream);
    tach_release(order);
    return status;
}

static tach_train_batch batch_of(const tach_trainer *host, tach_dataset data, const size_t *order,
                                 size_t first, size_t rows) {
    data.rows = tach_min(rows, data.rows - first);
    if (order) return (tach_train_batch){data, order + first};
    data.x += first * host->layers[0].inputs;
    if (data.labels) data.labels += first;
    if (data.targets) data.targets += first * last_layer(host)->outputs;
    return (tach_train_batch){data, NULL};
}

static size_t evaluated_rows(const tach_trainer *host) {
    return tach_max(EVALUATED_VALUES / (host->layers[0].inputs + tach_batch_value_width(host)), 1);
}

static tach_status run_pass(tach_cuda_trainer *trainer, const tach_dataset *data, bool learns,
                            tach_score *score) {
    if (!trainer || !data || !score)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "the trainer, the data set or the score is NULL");
    TACH_CUDA_ENTER();
    TACH_TRY(check_data(data));
    if (data->labels) TACH_TRY(check_labels(trainer, data));
    const tach_trainer *host = trainer->host;
    const size_t rows = data->rows;
    const size_t batch_rows =
        tach_min(rows, learns ? host->options.batch_size : evaluated_rows(host));
    TACH_CUDA_SCRATCH(size_t, order, learns && host->options.shuffle ? rows : 0, trainer->stream);
    if (order) TACH_TRY(shuffle(trainer, order, rows));
    tach_train_tally *on_device = &trainer->counts->of_pass, tally = {0};
    TACH_TRY(tach_cuda_zero(on_device, sizeof tally, trainer->stream));
    for (size_t first = 0, queued = 1; first < rows && !tally.closed;
         first += batch_rows, queued++) {
        TACH_TRY(tach_check_stop(host, first, rows));
        TACH_TRY(queue_batch(trainer, batch_of(host, *data, order, first, batch_rows), on_device,
                             learns));
        if (queued % BATCHES_AHEAD == 0 || rows - first <= batch_rows) {
            TACH_TRY(tach_cuda_download(&tally, on_device, sizeof tally, trainer->stream));
        }
    }
    return score_of(trainer, &tally, rows, "", score);
}

tach_status tach_cuda_trainer_epoch(tach_cuda_trainer *trainer, const tach_dataset *data,
                                    tach_score *score) {
    return run_pass(trainer, data, true, score);
}

tach_status tach_cuda_trainer_evaluate(tach_cuda_trainer *trainer, const tach_dataset *data,
                                       tach_score *score) {
    return run_pass(trainer, data, false, score);
}

tach_status tach_cuda_trainer_step(tach_cuda_trainer *trainer, const tach_dataset *batch) {
    TACH_NEED(trainer);
    TACH_NEED(batch);
    TACH_CUDA_ENTER();
    TACH_TRY(check_data(batch));
    return queue_batch(trainer, (tach_train_batch){*batch, NULL}, &trainer->counts->of_steps, true);
}

tach_status tach_cuda_trainer_score(tach_cuda_trainer *trainer, tach_score *score) {
    TACH_NEED(trainer);
    TACH_NEED(score);
    tach_train_tally *on_device = &trainer->counts->of_steps, tally = {0};
    TACH_TRY(tach_cuda_download(&tally, on_device, sizeof tally, trainer->stream));
    TACH_TRY(tach_cuda_zero(on_device, sizeof tally, trainer->stream));
    if (!tally.rows && !tally.closed) {
        *score = (tach_score){NAN, NAN};
        return TACH_OK;
    }
    return score_of(trainer, &tally, tach_max(tally.rows, 1), "a label is no class, ", score);
}
