/* Parses a graph's description, which docs/graph-file.md defines. Every index that it lets through
 * is in range. */
#include "model_file/graph_description.h"

#include <string.h>

#include "graph/kind.h"
#include "graph/run.h"
#include "model_file/safetensors.h"

#define MAX_TEXT_BYTES ((size_t)1024)
#define MAX_ITEMS ((size_t)100000)
#define MAX_TENSORS ((size_t)400000)
#define MAX_PORTS ((size_t)1024)
#define MAX_WEIGHTS ((size_t)5)
#define MAX_OPTIONS ((size_t)64)

typedef struct {
    tach_json json;
    tach_graph *graph;
    const char *key; /* that of the list being read */
    size_t entries;  /* those that a size may refer to so far */
} parser;

typedef tach_status item_parser(parser *p, void *item);

#define REQUIRE(p, condition, expected)                                                            \
    do {                                                                                           \
        if (!(condition))                                                                          \
            return TACH_REFUSE("its graph's %s are malformed: expected %s", (p)->key, expected);   \
    } while (0)

static tach_status take(parser *p, const char *token) {
    REQUIRE(p, tach_json_take(&p->json, token), token);
    return TACH_OK;
}

static bool comes_next(const parser *p, const char *token) {
    tach_json ahead = p->json;
    return tach_json_take(&ahead, token);
}

/* One field of a record: its punctuation, which is "[" or ",", and then its value. */
static tach_status field(parser *p, const char *before, item_parser *parse, void *item) {
    TACH_TRY(take(p, before));
    return parse(p, item);
}

/* Gives the items in memory that the graph owns. */
static tach_status list(parser *p, item_parser *parse, size_t item_bytes, size_t limit,
                        void **items, size_t *count) {
    TACH_TRY(take(p, "["));
    const size_t length = tach_json_count_items(p->json);
    if (length > limit)
        return TACH_REFUSE("its graph's %s have a list of more than the limit of %zu items", p->key,
                           limit);
    char *memory = *items = tach_graph_allocate(p->graph, length, item_bytes);
    if (!memory) return TACH_OUT_OF_MEMORY;
    for (size_t i = 0; i < length; i++) {
        if (i > 0) TACH_TRY(take(p, ","));
        TACH_TRY(parse(p, memory + i * item_bytes));
    }
    *count = length;
    return take(p, "]");
}

#define LIST(p, parse, limit, items, count)                                                        \
    do {                                                                                           \
        void *memory_ = NULL;                                                                      \
        TACH_TRY(list(p, parse, sizeof *(items), limit, &memory_, &(count)));                      \
        (items) = (__typeof__(items))memory_;                                                      \
    } while (0)

static tach_status parse_integer(parser *p, int64_t *value) {
    tach_json digits;
    size_t size = 0;
    REQUIRE(p, tach_json_number(&p->json, &digits), "a number");
    const bool is_negative = tach_json_take(&digits, "-");
    REQUIRE(p, tach_json_size(&digits, &size) && size <= (size_t)TACH_MAX_SIZE,
            "an integer within 2^40");
    *value = is_negative ? -(int64_t)size : (int64_t)size;
    return TACH_OK;
}

static tach_status parse_index(parser *p, size_t count, size_t *index) {
    int64_t value = 0;
    TACH_TRY(parse_integer(p, &value));
    REQUIRE(p, value >= 0 && (size_t)value < count, "an index that is in range");
    *index = (size_t)value;
    return TACH_OK;
}

static tach_status parse_text(parser *p, void *item) {
    char text[MAX_TEXT_BYTES + 1];
    tach_json escaped;
    REQUIRE(p,
            tach_json_string(&p->json, &escaped) && tach_json_unescape(escaped, text, sizeof text),
            "text of at most 1,024 bytes");
    const size_t bytes = strlen(text) + 1;
    char *kept = tach_graph_allocate(p->graph, bytes, 1);
    if (!kept) return TACH_OUT_OF_MEMORY;
    *(const char **)item = memcpy(kept, text, bytes);
    return TACH_OK;
}

static tach_status parse_word(parser *p, const char *before, const char *const *words, size_t count,
                              size_t *index) {
    tach_json escaped;
    tach_name word;
    TACH_TRY(take(p, before));
    REQUIRE(p, tach_json_string(&p->json, &escaped), "a word");
    tach_read_name(escaped, word);
    *index = tach_find_word(word, words, count);
    return *index < count ? TACH_OK
                          : TACH_REFUSE("its graph's %s have the unknown word '%s'", p->key, word);
}

static tach_status parse_size(parser *p, void *item) {
    if (!tach_json_take(&p->json, "[")) return parse_integer(p, item);
    size_t entry = 0;
    TACH_TRY(parse_index(p, p->entries, &entry));
    *(tach_size *)item = TACH_FIRST_ENTRY + (tach_size)entry;
    return take(p, "]");
}

static tach_status parse_tensor_index(parser *p, void *item) {
    return parse_index(p, p->graph->tensor_count, item);
}

static tach_status parse_weight(parser *p, void *item) {
    *(size_t *)item = TACH_ABSENT;
    return tach_json_take(&p->json, "null") ? TACH_OK : parse_tensor_index(p, item);
}

static tach_status parse_formula(parser *p, void *item) {
    static const char *const operations[] = {"add", "sub", "mul", "div", "min", "max"};
    tach_formula *formula = item;
    size_t op = 0;
    TACH_TRY(parse_word(p, "[", operations, TACH_COUNT(operations), &op));
    formula->op = (tach_size_op)op;
    TACH_TRY(field(p, ",", parse_size, &formula->left));
    TACH_TRY(field(p, ",", parse_size, &formula->right));
    p->entries++;
    return take(p, "]");
}

static tach_status parse_requirement(parser *p, void *item) {
    tach_requirement *requirement = item;
    TACH_TRY(field(p, "[", parse_size, &requirement->smaller));
    TACH_TRY(field(p, ",", parse_size, &requirement->larger));
    TACH_TRY(field(p, ",", parse_text, (void *)&requirement->message));
    return take(p, "]");
}

static tach_status parse_tensor(parser *p, void *item) {
    static const char *const roles[] = {"input", "output", "constant", "state", "temporary"};
    tach_graph_tensor *tensor = item;
    size_t role = 0, dtype = 0;
    TACH_TRY(parse_word(p, "[", roles, TACH_COUNT(roles), &role));
    TACH_TRY(parse_word(p, ",", tach_dtype_names, TACH_DTYPE_COUNT, &dtype));
    tensor->role = (tach_role)role;
    tensor->dtype = (tach_dtype)dtype;
    TACH_TRY(take(p, ","));
    LIST(p, parse_size, TACH_GRAPH_MAX_RANK, tensor->shape, tensor->rank);
    return take(p, "]");
}

static tach_status parse_port(parser *p, void *item) {
    tach_named_tensor *port = item;
    TACH_TRY(field(p, "[", parse_text, (void *)&port->name));
    TACH_TRY(field(p, ",", parse_tensor_index, &port->tensor));
    return take(p, "]");
}

static tach_status parse_view(parser *p, void *item) {
    tach_view *view = item;
    view->tensor = TACH_ABSENT;
    if (tach_json_take(&p->json, "null")) return TACH_OK;
    size_t stride_count = 0;
    TACH_TRY(field(p, "[", parse_tensor_index, &view->tensor));
    TACH_TRY(field(p, ",", parse_size, &view->start));
    TACH_TRY(take(p, ","));
    LIST(p, parse_size, TACH_GRAPH_MAX_RANK, view->shape, view->rank);
    TACH_TRY(take(p, ","));
    LIST(p, parse_size, TACH_GRAPH_MAX_RANK, view->strides, stride_count);
    REQUIRE(p, stride_count == view->rank, "a stride for each axis");
    return take(p, "]");
}

static tach_status parse_position(parser *p, void *item) {
    return parse_index(p, 2 * MAX_PORTS, item);
}

static tach_status parse_state(parser *p, void *item) {
    tach_graph_state *state = item;
    TACH_TRY(field(p, "[", parse_text, (void *)&state->name));
    TACH_TRY(field(p, ",", parse_text, (void *)&state->output_name));
    TACH_TRY(field(p, ",", parse_position, &state->input_position));
    TACH_TRY(field(p, ",", parse_position, &state->output_position));
    TACH_TRY(field(p, ",", parse_view, &state->view));
    TACH_TRY(field(p, ",", parse_size, &state->kept));
    return take(p, "]");
}

static tach_status parse_option(parser *p, void *item) {
    tach_option *option = item;
    return comes_next(p, "\"") ? parse_text(p, (void *)&option->word)
                               : parse_size(p, &option->size);
}

static tach_status parse_views(parser *p, void *item) {
    tach_node *node = item;
    tach_view *inputs = NULL, *outputs = NULL;
    size_t output_count = 0;
    LIST(p, parse_view, TACH_MAX_NODE_VIEWS - 1, inputs, node->input_count);
    TACH_TRY(take(p, ","));
    LIST(p, parse_view, TACH_MAX_NODE_VIEWS - node->input_count, outputs, output_count);
    node->view_count = node->input_count + output_count;
    tach_view *views = tach_graph_allocate(p->graph, node->view_count, sizeof *views);
    if (!views) return TACH_OUT_OF_MEMORY;
    memcpy(views, inputs, node->input_count * sizeof *views);
    memcpy(views + node->input_count, outputs, output_count * sizeof *views);
    node->views = views;
    return TACH_OK;
}

static tach_status parse_node(parser *p, void *item) {
    tach_node *node = item;
    const char *kind = NULL;
    TACH_TRY(field(p, "[", parse_text, (void *)&kind));
    node->kind = tach_find_kind(kind);
    if (!node->kind) return TACH_REFUSE("its graph has a node of the unknown kind '%.40s'", kind);
    TACH_TRY(field(p, ",", parse_text, (void *)&node->name));
    TACH_TRY(field(p, ",", parse_views, node));
    TACH_TRY(take(p, ","));
    LIST(p, parse_weight, MAX_WEIGHTS, node->weights, node->weight_count);
    TACH_TRY(take(p, ","));
    LIST(p, parse_option, MAX_OPTIONS, node->options, node->option_count);
    return take(p, "]");
}

static tach_status take_key(parser *p, const char *before, const char *key) {
    size_t index = 0;
    p->key = key;
    TACH_TRY(parse_word(p, before, &key, 1, &index));
    return take(p, ":");
}

tach_status tach_describe_graph(tach_json description, tach_precision precision, tach_graph **out) {
    TACH_TRY(tach_graph_new(precision, out));
    tach_graph *graph = *out;
    parser *p = &(parser){.json = description, .graph = graph};
    TACH_TRY(take_key(p, "{", "axes"));
    LIST(p, parse_text, TACH_GRAPH_MAX_AXES, graph->axes, graph->axis_count);
    p->entries = graph->axis_count;
    TACH_TRY(take_key(p, ",", "sizes"));
    LIST(p, parse_formula, MAX_ITEMS, graph->formulas, graph->formula_count);
    TACH_TRY(take_key(p, ",", "requirements"));
    LIST(p, parse_requirement, MAX_ITEMS, graph->requirements, graph->requirement_count);
    TACH_TRY(take_key(p, ",", "tensors"));
    LIST(p, parse_tensor, MAX_TENSORS, graph->tensors, graph->tensor_count);
    TACH_TRY(take_key(p, ",", "inputs"));
    LIST(p, parse_port, MAX_PORTS, graph->inputs, graph->input_count);
    TACH_TRY(take_key(p, ",", "outputs"));
    LIST(p, parse_port, MAX_PORTS, graph->outputs, graph->output_count);
    TACH_TRY(take_key(p, ",", "states"));
    LIST(p, parse_state, MAX_PORTS, graph->states, graph->state_count);
    TACH_TRY(take_key(p, ",", "nodes"));
    LIST(p, parse_node, MAX_ITEMS, graph->nodes, graph->node_count);
    if (comes_next(p, ",")) {
        TACH_TRY(take_key(p, ",", "padding_mask"));
        TACH_TRY(parse_index(p, graph->input_count, &graph->padding_mask));
    }
    REQUIRE(p, tach_json_take(&p->json, "}") && tach_json_is_over(&p->json), "the end after them");
    return tach_check_graph(graph);
}

tach_status tach_finish_graph(tach_graph *graph, const tach_constants *constants) {
    TACH_TRY(tach_pack_graph(graph, constants));
    TACH_TRY(tach_fuse_quantizing(graph));
    return tach_arrange_graph(graph, TACH_MAX_WATCHED_STEPS);
}
