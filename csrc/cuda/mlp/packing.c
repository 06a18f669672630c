#include "cuda/mlp/packing.h"

#include "core/half.h"
#include "core/sizes.h"

enum { LANES = 32, UNIT_HALVES = 8 };

_Static_assert(sizeof(tach_fused_step) == TACH_FUSED_UNIT_BYTES, "a step is a unit");

size_t tach_count_fusable(const tach_layer *layers, size_t count) {
    size_t fused = 0;
    for (; fused < count; fused++) {
        const tach_layer *layer = &layers[count - 1 - fused];
        const size_t weights = tach_round_up(layer->inputs, TACH_FUSED_GROUP) *
                               tach_round_up(layer->outputs, TACH_FUSED_BLOCK);
        if (weights > TACH_MOST_FUSED_WEIGHTS || (fused && layer->outputs > TACH_FUSED_WIDTH))
            break;
    }
    /* A layer can run in slices only if its inputs are in registers, so it cannot be the first. */
    return fused == 1 && layers[count - 1].outputs > TACH_FUSED_WIDTH ? 0 : fused;
}

static size_t slices_of(const tach_layer *layer) {
    return tach_divide_up(layer->outputs, TACH_FUSED_WIDTH);
}

static bool needs_two_rounds(const tach_layer *layer) {
    return layer->activation == TACH_SOFTMAX && slices_of(layer) > 1;
}

static tach_fused_step step_for(const tach_layer *layer, size_t slice, bool is_last) {
    const size_t first = slice * TACH_FUSED_WIDTH;
    const size_t outputs = tach_min(layer->outputs - first, TACH_FUSED_WIDTH);
    /* A hidden layer's outputs are padded to the next layer's whole groups. */
    const bool is_one_block = is_last && outputs <= TACH_FUSED_BLOCK;
    return (tach_fused_step){
        .first_output = (uint32_t)first,
        .groups = (uint32_t)tach_divide_up(layer->inputs, TACH_FUSED_GROUP),
        .blocks = (uint8_t)(is_one_block ? 1 : 2 * tach_divide_up(outputs, TACH_FUSED_GROUP)),
        .activation = (uint8_t)layer->activation,
        .measures = layer->activation == TACH_SOFTMAX,
        .destination = is_last ? TACH_TO_Y : TACH_TO_NEXT_LAYER,
    };
}

static size_t units_of(tach_fused_step step) {
    return step.blocks * (TACH_FUSED_BIAS_UNITS + (size_t)step.groups * 2 * LANES);
}

tach_fused_size tach_measure_fused(const tach_layer *layers, size_t count) {
    tach_fused_size size = {0};
    for (size_t i = 0; i < count; i++) {
        for (size_t slice = 0; slice < slices_of(&layers[i]); slice++) {
            const tach_fused_step step = step_for(&layers[i], slice, i + 1 == count);
            size.steps += needs_two_rounds(&layers[i]) ? 2 : 1;
            size.units += units_of(step);
            size.width = tach_max(size.width, (size_t)step.blocks * TACH_FUSED_BLOCK);
        }
    }
    size.units += size.steps;
    return size;
}

size_t tach_count_fitting(const tach_layer *layers, size_t count, size_t shared_bytes) {
    size_t fitting = 0;
    /* As in tach_count_fusable, a layer in slices cannot start a kernel. */
    if (layers[0].outputs > TACH_FUSED_WIDTH) return 0;
    while (fitting < count &&
           tach_measure_fused(layers, fitting + 1).units * TACH_FUSED_UNIT_BYTES <= shared_bytes)
        fitting++;
    return fitting;
}

static float bias_at(const tach_layer *layer, size_t output) {
    if (output < layer->outputs) return layer->bias ? layer->bias[output] : 0.0f;
    return layer->activation == TACH_SOFTMAX ? -INFINITY : 0.0f;
}

static uint16_t weight_at(const tach_layer *layer, size_t input, size_t output) {
    if (input >= layer->inputs || output >= layer->outputs) return 0;
    return tach_round_to_half(layer->weights[input * layer->outputs + output]);
}

/* A lane's unit feeds two instructions: each with four of the lane's inputs, for one output. */
static void pack_block(const tach_layer *layer, size_t first_input, size_t run, size_t first_output,
                       uint16_t *halves) {
    for (size_t lane = 0; lane < LANES; lane++) {
        const size_t column = lane / 4;
        for (size_t i = 0; i < UNIT_HALVES; i++) {
            *halves++ = weight_at(layer, first_input + lane % 4 * run + i % 4,
                                  first_output + column / 2 * 4 + i / 4 * 2 + column % 2);
        }
    }
}

static void pack_step(const tach_layer *layer, tach_fused_step step, bool reads_x, void *data) {
    const size_t outputs = (size_t)step.blocks * TACH_FUSED_BLOCK;
    float *bias = data;
    for (size_t output = 0; output < outputs; output += TACH_FUSED_BLOCK) {
        /* For each instruction and lane: two outputs, for one row and again for another. */
        for (size_t i = 0; i < 2 * (size_t)TACH_FUSED_BLOCK; i++)
            *bias++ =
                bias_at(layer, step.first_output + output + i / 4 % 4 * 4 + i / 16 * 2 + i % 2);
    }
    uint16_t *halves = (void *)bias;
    for (size_t half = 0; half < 2 * (size_t)step.groups; half++) {
        const size_t input = half / 2 * TACH_FUSED_GROUP + half % 2 * (reads_x ? 4 : 16);
        for (size_t output = 0; output < outputs; output += TACH_FUSED_BLOCK) {
            pack_block(layer, input, reads_x ? 8 : 4, step.first_output + output, halves);
            halves += (size_t)LANES * UNIT_HALVES;
        }
    }
}

void tach_pack_fused(const tach_layer *layers, size_t count, void *model) {
    tach_fused_step *step = model;
    size_t unit = tach_measure_fused(layers, count).steps;
    for (size_t i = 0; i < count; i++) {
        const size_t slices = slices_of(&layers[i]);
        for (size_t slice = 0; slice < slices; slice++, step++) {
            *step = step_for(&layers[i], slice, i + 1 == count);
            step->data = (uint32_t)unit;
            pack_step(&layers[i], *step, i == 0, (char *)model + unit * TACH_FUSED_UNIT_BYTES);
            unit += units_of(*step);
            if (!needs_two_rounds(&layers[i])) continue;
            step[slices] = *step;
            step[slices].measures = false;
            step->destination = TACH_TO_NOWHERE;
        }
    }
}

tach_lone_layer tach_place_lone(const tach_layer *layer, tach_precision precision, size_t start) {
    const size_t weight_bytes =
        layer->outputs * tach_padded_row(layer->inputs) * (precision == TACH_FLOAT16 ? 2 : 4);
    tach_lone_layer place = {layer->inputs, layer->outputs, layer->activation,
                             .weights = tach_round_up(start, TACH_PACKED_PART_ALIGNMENT)};
    place.bias = tach_round_up(place.weights + weight_bytes, TACH_PACKED_PART_ALIGNMENT);
    place.half_bias =
        tach_round_up(place.bias + layer->outputs * sizeof(float), TACH_PACKED_PART_ALIGNMENT);
    place.end = place.half_bias + layer->outputs * sizeof(uint16_t);
    return place;
}

static uint16_t half_or_infinity(float value) {
    if (fabsf(value) < TACH_HALF_OVERFLOW) return tach_round_to_half(value);
    return value < 0 ? 0xfc00 : 0x7c00;
}

void tach_pack_lone(const tach_layer *layer, tach_precision precision, const tach_lone_layer *place,
                    void *model) {
    void *weights = (char *)model + place->weights;
    const size_t stride = tach_padded_row(layer->inputs);
    /* A band of inputs at a time, so that the transposition stays in cache. */
    enum { BAND = 32 };
    for (size_t first = 0; first < layer->inputs; first += BAND) {
        for (size_t c = 0; c < layer->outputs; c++) {
            for (size_t k = first; k < tach_min(first + BAND, layer->inputs); k++) {
                if (precision == TACH_FLOAT16) {
                    ((uint16_t *)weights)[c * stride + k] = weight_at(layer, k, c);
                } else {
                    ((float *)weights)[c * stride + k] = layer->weights[k * layer->outputs + c];
                }
            }
        }
    }
    float *bias = (void *)((char *)model + place->bias);
    uint16_t *half_bias = (void *)((char *)model + place->half_bias);
    for (size_t c = 0; c < layer->outputs; c++) {
        bias[c] = bias_at(layer, c);
        half_bias[c] = half_or_infinity(bias[c]);
    }
}
