/* The checks and helpers that the kinds of node share. */
#include "graph/kind.h"

#include <string.h>

size_t tach_find_word(const char *word, const char *const *words, size_t count) {
    size_t i = 0;
    while (i < count && !(word && strcmp(word, words[i]) == 0)) i++;
    return i;
}

tach_status tach_expect_counts(const tach_node *node, size_t inputs, size_t outputs, size_t weights,
                               size_t options) {
    TACH_EXPECT(node->input_count == inputs && node->view_count == inputs + outputs &&
                    node->weight_count == weights && node->option_count == options,
                "it must have %zu inputs, %zu outputs, %zu weights and %zu options", inputs,
                outputs, weights, options);
    return TACH_OK;
}

size_t tach_leading_axes(const tach_view *view, size_t trailing) {
    return tach_is_present(view) && view->rank > trailing ? view->rank - trailing : 0;
}

tach_status tach_expect_view(const tach_graph *graph, const tach_view *view, const char *name,
                             tach_view_rule rule) {
    if (!tach_is_present(view) && rule.is_optional) return TACH_OK;
    TACH_EXPECT(tach_is_present(view), "%s is missing", name);
    const tach_dtype dtype = tach_view_dtype(graph, view);
    TACH_EXPECT(rule.dtypes & TACH_DTYPE_BIT(dtype), "%s cannot be %s", name,
                tach_dtype_names[dtype]);
    TACH_EXPECT(rule.leading > 0 && view->rank == rule.leading + rule.trailing &&
                    rule.like->rank >= rule.leading &&
                    memcmp(view->shape, rule.like->shape, rule.leading * sizeof(tach_size)) == 0,
                "%s has the wrong shape", name);
    TACH_EXPECT(!rule.has_unit_stride || view->strides[view->rank - 1] == 1 ||
                    tach_from_end(view, 1) <= 1,
                "the last axis of %s must have a stride of 1", name);
    return TACH_OK;
}

tach_status tach_expect_weight(const tach_graph *graph, const tach_node *node, size_t index,
                               unsigned dtypes, bool is_optional, size_t rank,
                               const tach_size *shape) {
    if (node->weights[index] == TACH_ABSENT && is_optional) return TACH_OK;
    TACH_EXPECT(node->weights[index] != TACH_ABSENT, "weight %zu is missing", index);
    const tach_graph_tensor *tensor = &graph->tensors[node->weights[index]];
    TACH_EXPECT(dtypes & TACH_DTYPE_BIT(tensor->dtype), "weight %zu cannot be %s", index,
                tach_dtype_names[tensor->dtype]);
    TACH_EXPECT(tensor->rank == rank && memcmp(tensor->shape, shape, rank * sizeof *shape) == 0 &&
                    tach_constant_length(tensor) > 0,
                "weight %zu has the wrong shape", index);
    return TACH_OK;
}

tach_status tach_expect_word(const tach_node *node, size_t index, const char *const *words,
                             size_t count, size_t *found) {
    const char *word = node->options[index].word;
    TACH_EXPECT(word, "option %zu must be a word", index);
    *found = tach_find_word(word, words, count);
    TACH_EXPECT(*found < count, "unknown option '%.40s'", word);
    return TACH_OK;
}

tach_status tach_expect_flag(const tach_node *node, size_t index, bool *flag) {
    const tach_option option = node->options[index];
    TACH_EXPECT(!option.word && (option.size == 0 || option.size == 1), "option %zu must be 0 or 1",
                index);
    *flag = option.size == 1;
    return TACH_OK;
}

tach_status tach_keep_constant(tach_graph *graph, size_t tensor, const tach_constants *constants,
                               const void **values) {
    *values = NULL;
    if (tensor == TACH_ABSENT) return TACH_OK;
    tach_graph_tensor *constant = &graph->tensors[tensor];
    if (!constant->values) {
        void *kept = tach_graph_allocate(graph, tach_constant_length(constant),
                                         tach_dtype_bytes(constant->dtype));
        if (!kept) return TACH_OUT_OF_MEMORY;
        TACH_TRY(constants->read(constants->context, tensor, kept));
        constant->values = kept;
    }
    *values = constant->values;
    return TACH_OK;
}

void tach_loop_over(const tach_preparation *given, size_t first, size_t count, size_t rank,
                    tach_loops *nest) {
    const ptrdiff_t *strides[TACH_MAX_LOOP_ARRAYS];
    const size_t *shape = NULL;
    for (size_t i = 0; i < count; i++) {
        const tach_operand *operand = &given->operands[first + i];
        const bool is_present = operand->address.base != TACH_NO_BASE;
        strides[i] = is_present ? operand->extent.strides : NULL;
        if (is_present) shape = operand->extent.shape;
    }
    tach_make_loops(nest, rank, shape, count, strides, given->is_repeated);
}
