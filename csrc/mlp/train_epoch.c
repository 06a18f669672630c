/* Runs one pass over a data set: shuffles it, gathers each batch, and sums the loss and
 * accuracy. */
#include <inttypes.h>
#include <math.h>
#include <string.h>

#include "core/allocator.h"
#include "mlp/trainer.h"
#include "ops/tensor.h"

#define EVALUATED_ROWS ((size_t)240)
#define ROWS_AHEAD ((size_t)2)

typedef struct {
    const tach_trainer *trainer;
    tach_trainer *learner; /* the same, or NULL to evaluate */
    const tach_dataset *data;
    size_t inputs;
    size_t outputs;
    size_t batch_rows;
    size_t *order;
    /* The gathered rows of one batch. */
    float *x;
    float *targets;
    int64_t *labels;
    tach_batch batch;
} data_pass;

/* SplitMix64 */
static uint64_t next_random(uint64_t *state) {
    uint64_t mixed = *state += 0x9E3779B97F4A7C15U;
    mixed = (mixed ^ (mixed >> 30)) * 0xBF58476D1CE4E5B9U;
    mixed = (mixed ^ (mixed >> 27)) * 0x94D049BB133111EBU;
    return mixed ^ (mixed >> 31);
}

void tach_order_rows(tach_trainer *learner, size_t *order, size_t rows) {
    for (size_t i = 0; i < rows; i++) order[i] = i;
    if (!learner || !learner->options.shuffle) return;
    for (size_t i = rows - 1; i > 0; i--) {
        const size_t other = next_random(&learner->random_state) % (i + 1);
        const size_t row = order[i];
        order[i] = order[other];
        order[other] = row;
    }
}

tach_status tach_check_dataset(const tach_dataset *data) {
    if (data->rows > 0 && data->x && !data->labels != !data->targets) return TACH_OK;
    return TACH_FAIL(TACH_INVALID_ARGUMENT,
                     "a data set needs rows, x, and either labels or targets");
}

tach_status tach_check_labels(const int64_t *labels, size_t rows, size_t classes) {
    const int64_t *stray = tach_first_outside(labels, rows, classes);
    if (!stray) return TACH_OK;
    return TACH_FAIL(TACH_INVALID_ARGUMENT,
                     "labels[%td] is %" PRId64 ", but the model has %zu classes", stray - labels,
                     *stray, classes);
}

tach_status tach_check_stop(const tach_trainer *trainer, size_t rows_done, size_t rows) {
    if (!trainer->should_stop || !trainer->should_stop(trainer->stop_context)) return TACH_OK;
    return TACH_FAIL(TACH_STOPPED, "stopped after %zu of %zu rows", rows_done, rows);
}

/* The hardware prefetcher cannot predict shuffled rows, so the start of each is prefetched here. */
static void prefetch_row(const float *row, size_t count) {
    for (size_t i = 0; i < tach_min(count, 1024); i += TACH_CACHE_LINE / sizeof(float))
        __builtin_prefetch(row + i, 0, 2);
}

static void gather(const data_pass *pass, const size_t *rows) {
    const tach_dataset *data = pass->data;
    const size_t inputs = pass->inputs, outputs = pass->outputs;
    for (size_t i = 0; i < pass->batch.rows; i++) {
        if (i + ROWS_AHEAD < pass->batch.rows)
            prefetch_row(data->x + rows[i + ROWS_AHEAD] * inputs, inputs);
        memcpy(pass->x + i * inputs, data->x + rows[i] * inputs, inputs * sizeof(float));
        float *targets = pass->targets + i * outputs;
        if (data->labels && pass->batch.labels) {
            pass->labels[i] = data->labels[rows[i]];
        } else if (data->labels) {
            memset(targets, 0, outputs * sizeof(float));
            targets[data->labels[rows[i]]] = 1.0f;
        } else {
            memcpy(targets, data->targets + rows[i] * outputs, outputs * sizeof(float));
        }
    }
}

/* Returns the index of the first maximum, without branches, which would often be mispredicted. */
static size_t argmax(const float *values, size_t count) {
    size_t place = 0;
    float largest = values[0];
    for (size_t i = 1; i < count; i++) {
        place += (i - place) * (values[i] > largest);
        largest = values[i] > largest ? values[i] : largest;
    }
    return place;
}

static size_t count_correct(const tach_batch *batch, const float *outputs, size_t width) {
    size_t right = 0;
    for (size_t i = 0; i < batch->rows; i++) {
        if (batch->labels) {
            right += argmax(outputs + i * width, width) == (size_t)batch->labels[i];
        } else if (width == 1) {
            right += (outputs[i] > 0.5f) == (batch->targets[i] > 0.5f);
        } else {
            right +=
                argmax(outputs + i * width, width) == argmax(batch->targets + i * width, width);
        }
    }
    return right;
}

static tach_status run_batches(data_pass *pass, tach_score *score) {
    const tach_trainer *trainer = pass->trainer;
    const size_t rows = pass->data->rows;
    double total_loss = 0;
    size_t right = 0;
    tach_order_rows(pass->learner, pass->order, rows);
    for (size_t first = 0; first < rows; first += pass->batch_rows) {
        TACH_TRY(tach_check_stop(trainer, first, rows));
        pass->batch.rows = tach_min(pass->batch_rows, rows - first);
        gather(pass, pass->order + first);
        double loss = 0;
        const float *outputs = NULL;
        TACH_TRY(tach_batch_forward(trainer, &pass->batch, &loss, &outputs));
        if (!isfinite(loss)) {
            *score = (tach_score){loss, (double)right / (double)rows};
            return TACH_FAIL(TACH_DIVERGED,
                             "the loss is %g after %zu of %zu rows: the data are not finite, or "
                             "the learning rate is too high",
                             loss, first, rows);
        }
        total_loss += loss * (double)pass->batch.rows;
        right += count_correct(&pass->batch, outputs, pass->outputs);
        if (pass->learner) TACH_TRY(tach_batch_learn(pass->learner, &pass->batch));
    }
    *score = (tach_score){total_loss / (double)rows, (double)right / (double)rows};
    return TACH_OK;
}

/* Allocates the batch's arrays as one block. Each starts on a cache line. */
static float *allocate_batch(data_pass *pass) {
    const size_t rows = pass->batch_rows;
    const size_t x_width = tach_round_up(pass->inputs, TACH_PANEL_COLUMNS);
    const size_t value_width = tach_batch_value_width(pass->trainer);
    const size_t grad_width = tach_batch_grad_width(pass->trainer);
    float *block = tach_allocate(rows, (x_width + value_width + 3 * grad_width) * sizeof(float));
    if (!block) return NULL;
    float *values = block + rows * x_width, *grads = values + rows * value_width;
    void *wanted = grads + 2 * rows * grad_width;
    pass->x = block;
    pass->targets = wanted;
    pass->labels = wanted;
    const bool takes_labels =
        pass->data->labels && pass->trainer->options.loss == TACH_CROSS_ENTROPY;
    pass->batch = (tach_batch){rows,   block,  takes_labels ? wanted : NULL,
                               wanted, values, {grads, grads + rows * grad_width}};
    return block;
}

static tach_status run_pass(const tach_trainer *trainer, tach_trainer *learner,
                            const tach_dataset *data, tach_score *score) {
    if (!trainer || !data || !score)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "the trainer, the data set or the score is NULL");
    TACH_TRY(tach_check_dataset(data));
    data_pass pass = {
        .trainer = trainer,
        .learner = learner,
        .data = data,
        .inputs = trainer->layers[0].inputs,
        .outputs = trainer->layers[trainer->layer_count - 1].outputs,
        .batch_rows = tach_min(data->rows, learner ? trainer->options.batch_size : EVALUATED_ROWS),
    };
    if (data->labels) TACH_TRY(tach_check_labels(data->labels, data->rows, pass.outputs));
    pass.order = tach_allocate(data->rows, sizeof *pass.order);
    float *block = pass.order ? allocate_batch(&pass) : NULL;
    const tach_status status = block ? run_batches(&pass, score) : TACH_OUT_OF_MEMORY;
    tach_release(block);
    tach_release(pass.order);
    return status;
}

tach_status tach_trainer_epoch(tach_trainer *trainer, const tach_dataset *data, tach_score *score) {
    return run_pass(trainer, trainer, data, score);
}

tach_status tach_trainer_evaluate(const tach_trainer *trainer, const tach_dataset *data,
                                  tach_score *score) {
    return run_pass(trainer, NULL, data, score);
}
