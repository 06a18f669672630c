/* A dense node whose rows are the 3x3 patches of an image, at stride 1, runs by Winograd's method
 * where that is faster. */
#include <string.h>

#include "core/allocator.h"
#include "graph/dense_node.h"
#include "graph/weights.h"
#include "kernels/winograd.h"

enum { IMAGES, ROWS, COLUMNS, TAP_ROWS, TAP_COLUMNS, CHANNELS, PATCH_RANK };

static size_t known_or_zero(tach_size size) {
    return tach_is_fixed(size) && size > 0 ? (size_t)size : 0;
}

bool tach_takes_winograd(const tach_graph *graph, const tach_node *node) {
    const tach_dense_parameters *dense = node->parameters;
    const tach_view *x = &node->views[TACH_DENSE_X];
    if (tach_packed_precision(graph, dense->is_quantizable) != TACH_FLOAT32 ||
        dense->depth_axes != 3 || x->rank != PATCH_RANK)
        return false;
    /* Keeps the count of tiles from overflowing. */
    const size_t longest = (size_t)1 << 20;
    return x->shape[TAP_ROWS] == 3 && x->shape[TAP_COLUMNS] == 3 && x->strides[CHANNELS] == 1 &&
           x->strides[ROWS] == x->strides[TAP_ROWS] &&
           x->strides[COLUMNS] == x->strides[TAP_COLUMNS] &&
           tach_suits_winograd((size_t)x->shape[CHANNELS],
                               (size_t)tach_from_end(&node->views[TACH_DENSE_Y], 1),
                               tach_min(longest, known_or_zero(x->shape[ROWS])),
                               tach_min(longest, known_or_zero(x->shape[COLUMNS])));
}

tach_status tach_pack_winograd_node(tach_graph *graph, const tach_node *node,
                                    const tach_constants *constants) {
    tach_dense_parameters *dense = node->parameters;
    tach_weights weights;
    TACH_TRY(tach_read_matrix(graph, node, constants, TACH_FLOAT32, &weights));
    float *bias = tach_graph_allocate(graph, weights.outputs, sizeof *bias);
    if (bias && weights.bias) memcpy(bias, weights.bias, weights.outputs * sizeof *bias);
    dense->winograd_bias = bias;
    const tach_status status =
        bias ? tach_pack_winograd(&weights, &dense->weights) : TACH_OUT_OF_MEMORY;
    tach_release((void *)weights.values);
    return status == TACH_OK ? tach_graph_adopt(graph, dense->weights.panels) : status;
}

static float *image_at(const tach_winograd_arguments *step, const tach_frame *frame, size_t view,
                       size_t image) {
    float *values = tach_locate_optional(frame, &step->addresses[view]);
    return values ? values + image * step->image_strides[view] : NULL;
}

static void run(const void *arguments, const tach_frame *frame) {
    const tach_winograd_arguments *step = arguments;
    tach_winograd_job job = step->job;
    job.threads = frame->threads;
    job.scratch = tach_lane(frame->scratch, 0);
    for (size_t image = 0; image < step->images * frame->count; image++) {
        job.x.values = image_at(step, frame, TACH_DENSE_X, image);
        job.addend.values = image_at(step, frame, TACH_DENSE_ADDEND, image);
        job.y.values = image_at(step, frame, TACH_DENSE_Y, image);
        tach_winograd(frame->kernels, &job);
    }
}

static tach_image layout_of(const tach_operand *operand, size_t row_axis) {
    if (operand->address.base == TACH_NO_BASE) return (tach_image){0};
    const ptrdiff_t *strides = operand->extent.strides + row_axis;
    return (tach_image){NULL, (size_t)strides[0], (size_t)strides[1]};
}

/* Its FLOPs are those of the direct method, so that a profile compares with other runtimes'. */
tach_step_function *tach_prepare_winograd(const tach_preparation *given,
                                          tach_winograd_arguments *step, tach_cost *cost) {
    const tach_dense_parameters *dense = given->node->parameters;
    const tach_operand *operands = given->operands;
    const tach_extent *x = &operands[TACH_DENSE_X].extent;
    for (size_t i = 0; i < TACH_DENSE_VIEWS; i++) {
        step->addresses[i] = operands[i].address;
        step->image_strides[i] = layout_of(&operands[i], IMAGES).row_stride;
    }
    step->images = x->shape[IMAGES];
    step->job = (tach_winograd_job){.weights = &dense->weights,
                                    .bias = dense->winograd_bias,
                                    .activation = dense->activation,
                                    .height = x->shape[ROWS],
                                    .width = x->shape[COLUMNS],
                                    .x = layout_of(&operands[TACH_DENSE_X], TAP_ROWS),
                                    .addend = layout_of(&operands[TACH_DENSE_ADDEND], ROWS),
                                    .y = layout_of(&operands[TACH_DENSE_Y], ROWS)};
    const size_t outputs = operands[TACH_DENSE_Y].extent.shape[COLUMNS + 1];
    cost->flops = 2 * x->elements * outputs;
    cost->work = x->elements * outputs / 3;
    cost->weight_bytes = (9 * x->shape[CHANNELS] + 1) * outputs * sizeof(float);
    cost->packed_bytes = tach_packed_bytes(&dense->weights);
    cost->rows = step->images * step->job.height * step->job.width;
    cost->fixed_scratch =
        tach_winograd_scratch_bytes(&dense->weights, step->job.height, step->job.width);
    return run;
}
