/* Runs one training batch as a sequence of tensor operations. */
#include "mlp/trainer.h"
#include "ops/tensor.h"
#include "tensortach/threads.h"

/* Cross-entropy takes logits, so it stands in for the last softmax. */
static tach_activation activation_of(const tach_trainer *trainer, size_t index) {
    const bool in_loss =
        index + 1 == trainer->layer_count && trainer->options.loss == TACH_CROSS_ENTROPY;
    return in_loss ? TACH_IDENTITY : trainer->layers[index].activation;
}

/* The floats that a layer stores for each row, rounded up so that every array starts on a cache
 * line. */
static size_t value_width(const tach_layer *layer) {
    return tach_round_up(layer->outputs, TACH_PANEL_COLUMNS) *
           (tach_saves_input(layer->activation) ? 2 : 1);
}

size_t tach_batch_value_width(const tach_trainer *trainer) {
    size_t total = 0;
    for (size_t i = 0; i < trainer->layer_count; i++) total += value_width(&trainer->layers[i]);
    return total;
}

size_t tach_batch_grad_width(const tach_trainer *trainer) {
    size_t widest = 0;
    for (size_t i = 0; i < trainer->layer_count; i++)
        widest = tach_max(widest, trainer->layers[i].outputs);
    return tach_round_up(widest, TACH_PANEL_COLUMNS);
}

/* Finds a layer's output in its stored values. It follows the activation's input, if that is
 * saved. */
static float *output_in(float *values, const tach_layer *layer, size_t rows) {
    return tach_saves_input(layer->activation) ? values + rows * value_width(layer) / 2 : values;
}

/* A huge batch goes through each matrix product in slices of rows, about 2^30 multiply-adds for
 * each thread, so that training can be stopped between two. Slicing changes no result. */
static size_t slice_rows(size_t work_per_row, size_t unit) {
    const size_t work = ((size_t)1 << 30) * (size_t)tach_get_num_threads();
    return tach_round_up(work / tach_max(work_per_row, 1) + 1, unit);
}

static tach_status check_stop(const tach_trainer *trainer) {
    if (!trainer->should_stop || !trainer->should_stop(trainer->stop_context)) return TACH_OK;
    return TACH_FAIL(TACH_STOPPED, "stopped in the middle of a batch");
}

static tach_tensor rows_of(const tach_tensor *matrix, size_t first, size_t count) {
    const size_t width = tach_width(matrix);
    return tach_matrix_view(matrix->values + first * width,
                            tach_min(count, matrix->shape[0] - first), width);
}

static tach_status layer_forward(const tach_trainer *trainer, const tach_layer *layer,
                                 tach_activation activation, const tach_tensor *x, tach_tensor *y) {
    const tach_tensor weight = tach_transposed_view(layer->weights, layer->inputs, layer->outputs);
    const tach_tensor bias = tach_vector_view(layer->bias, layer->outputs);
    const size_t rows = x->shape[0], count = slice_rows(weight.size, 264);
    for (size_t first = 0; first < rows; first += count) {
        if (count < rows) TACH_TRY(check_stop(trainer));
        const tach_tensor x_part = rows_of(x, first, count);
        tach_tensor y_part = rows_of(y, first, count);
        TACH_TRY(tach_linear(&x_part, &weight, &bias, activation, NULL, &y_part));
    }
    return TACH_OK;
}

static tach_status input_gradient(const tach_trainer *trainer, const tach_layer *layer,
                                  const tach_tensor *grad, tach_tensor *x_grad) {
    const tach_tensor weight = tach_transposed_view(layer->weights, layer->inputs, layer->outputs);
    const size_t rows = grad->shape[0], count = slice_rows(weight.size, 264);
    for (size_t first = 0; first < rows; first += count) {
        if (count < rows) TACH_TRY(check_stop(trainer));
        const tach_tensor grad_part = rows_of(grad, first, count);
        tach_tensor x_part = rows_of(x_grad, first, count);
        TACH_TRY(tach_matmul(&grad_part, &weight, &x_part));
    }
    return TACH_OK;
}

/* Stores x^T * grad in `target`, or with `adds` adds it to `target`. */
static tach_status weight_gradient(const tach_trainer *trainer, const tach_layer *layer,
                                   const float *x, const tach_tensor *grad, bool adds,
                                   const tach_tensor *target) {
    const size_t rows = grad->shape[0], inputs = layer->inputs;
    const size_t count = slice_rows(grad->size, 48);
    for (size_t first = 0; first < inputs; first += count) {
        if (count < inputs) TACH_TRY(check_stop(trainer));
        tach_tensor part = rows_of(target, first, count);
        tach_tensor x_part = tach_transposed_view(x + first, rows, part.shape[0]);
        x_part.strides[1] = inputs;
        TACH_TRY((adds ? tach_matmul_add : tach_matmul)(&x_part, grad, &part));
    }
    return TACH_OK;
}

tach_status tach_batch_forward(const tach_trainer *trainer, const tach_batch *batch, double *loss,
                               const float **outputs) {
    const size_t rows = batch->rows;
    tach_tensor x = tach_matrix_view(batch->x, rows, trainer->layers[0].inputs);
    float *values = batch->values;
    for (size_t i = 0; i < trainer->layer_count; i++) {
        const tach_layer *layer = &trainer->layers[i];
        const tach_activation activation = activation_of(trainer, i);
        const tach_activation fused = tach_saves_input(activation) ? TACH_IDENTITY : activation;
        tach_tensor saved = tach_matrix_view(values, rows, layer->outputs);
        TACH_TRY(layer_forward(trainer, layer, fused, &x, &saved));
        x = tach_matrix_view(output_in(values, layer, rows), rows, layer->outputs);
        if (tach_saves_input(activation)) TACH_TRY(tach_activate(activation, &saved, &x));
        values += rows * value_width(layer);
    }
    *outputs = x.values;
    const tach_tensor targets = tach_matrix_view(batch->targets, rows, tach_width(&x));
    tach_tensor grad = tach_matrix_view(batch->grads[0], rows, tach_width(&x));
    if (trainer->options.loss == TACH_SQUARED_ERROR)
        return tach_squared_error(&x, &targets, loss, &grad);
    return tach_cross_entropy(&x, batch->labels, batch->labels ? NULL : &targets, loss, &grad);
}

static float *grad_of(const tach_trainer *trainer, const float *parameter) {
    return trainer->grads + (parameter - trainer->parameters);
}

/* With `into_weights`, each weight gradient is added straight to its weights, and never stored. */
static tach_status backward(tach_trainer *trainer, const tach_batch *batch, bool into_weights) {
    const size_t rows = batch->rows;
    float *values = batch->values + rows * tach_batch_value_width(trainer);
    for (size_t i = trainer->layer_count, turn = 0; i-- > 0; turn ^= 1) {
        const tach_layer *layer = &trainer->layers[i];
        const size_t inputs = layer->inputs, outputs = layer->outputs;
        values -= rows * value_width(layer);
        tach_tensor grad = tach_matrix_view(batch->grads[turn], rows, outputs);
        if (activation_of(trainer, i) != TACH_IDENTITY) {
            const tach_tensor saved = tach_matrix_view(values, rows, outputs);
            TACH_TRY(tach_activate_backward(layer->activation, &saved, &grad, &grad));
        }
        if (i > 0) {
            tach_tensor x_grad = tach_matrix_view(batch->grads[turn ^ 1], rows, inputs);
            TACH_TRY(input_gradient(trainer, layer, &grad, &x_grad));
        }
        const float *x =
            i == 0 ? batch->x : output_in(values - rows * value_width(layer - 1), layer - 1, rows);
        tach_tensor target = tach_matrix_view(
            into_weights ? layer->weights : grad_of(trainer, layer->weights), inputs, outputs);
        tach_tensor bias_grad = tach_matrix_view(grad_of(trainer, layer->bias), 1, outputs);
        TACH_TRY(weight_gradient(trainer, layer, x, &grad, into_weights, &target));
        TACH_TRY(tach_reduce(TACH_SUM, &grad, &bias_grad));
    }
    return TACH_OK;
}

static tach_status update(tach_trainer *trainer, size_t first, size_t count, double decay) {
    const tach_train_options *options = &trainer->options;
    tach_tensor parameter = tach_vector_view(trainer->parameters + first, count);
    const tach_tensor grad = tach_vector_view(trainer->grads + first, count);
    tach_tensor mean = tach_vector_view(trainer->means ? trainer->means + first : NULL, count);
    if (options->optimizer == TACH_SGD) {
        const tach_sgd_step step = {options->learning_rate, options->momentum, decay};
        return tach_sgd_update(step, &parameter, &grad, trainer->means ? &mean : NULL);
    }
    tach_tensor square = tach_vector_view(trainer->squares + first, count);
    const tach_adamw_step step = {options->learning_rate, 0.9, 0.999, 1e-8, decay, trainer->steps};
    return tach_adamw_update(step, &parameter, &grad, &mean, &square);
}

/* Plain SGD's step is the gradient times a constant, so the backward pass can add it straight to
 * the weights. That halves the memory that must stay in cache. */
static tach_status step_plain_sgd(tach_trainer *trainer, const tach_batch *batch) {
    const float factor = (float)-trainer->options.learning_rate;
    const tach_tensor scale = tach_vector_view(&factor, 1);
    const size_t outputs = trainer->layers[trainer->layer_count - 1].outputs;
    tach_tensor grad = tach_vector_view(batch->grads[0], batch->rows * outputs);
    TACH_TRY(tach_binary(TACH_MULTIPLY, &grad, &scale, &grad));
    TACH_TRY(backward(trainer, batch, true));
    tach_tensor biases =
        tach_vector_view(trainer->parameters + trainer->weight_count, trainer->bias_count);
    const tach_tensor step = tach_vector_view(grad_of(trainer, biases.values), biases.size);
    return tach_binary(TACH_ADD, &biases, &step, &biases);
}

tach_status tach_batch_learn(tach_trainer *trainer, const tach_batch *batch) {
    if (!trainer->means && trainer->options.l2 == 0) return step_plain_sgd(trainer, batch);
    TACH_TRY(backward(trainer, batch, false));
    trainer->steps++;
    TACH_TRY(update(trainer, 0, trainer->weight_count, trainer->options.l2));
    return update(trainer, trainer->weight_count, trainer->bias_count, 0);
}
