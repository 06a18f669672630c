/* Reads a graph: its description from the metadata, and its constants from the tensors. */
#include <stdlib.h>
#include <string.h>

#include "core/allocator.h"
#include "graph/sizes.h"
#include "model_file/graph_description.h"
#include "model_file/readers.h"

#define NOT_FOUND SIZE_MAX

typedef struct {
    const tach_container *file;
    const tach_graph *graph;
    tach_byte_range *ranges; /* for each tensor; then room to sort those of the constants */
} constant_table;

/* The index in a name such as constants.12, or NOT_FOUND. */
static size_t constant_named(const tach_graph *graph, const char *name) {
    static const char prefix[] = "constants.";
    if (strncmp(name, prefix, strlen(prefix)) != 0) return NOT_FOUND;
    const char *number = name + strlen(prefix);
    const size_t digits = strspn(number, "0123456789");
    if (digits == 0 || digits > 6 || number[digits] || (digits > 1 && *number == '0'))
        return NOT_FOUND;
    const size_t index = strtoul(number, NULL, 10);
    const bool is_constant =
        index < graph->tensor_count && graph->tensors[index].role == TACH_ROLE_CONSTANT;
    return is_constant ? index : NOT_FOUND;
}

static tach_status keep_range(void *context, const char *name, const tach_entry *entry) {
    static const char *const stored_types[TACH_DTYPE_COUNT] = {"F32", "I32", "I64", "BOOL",
                                                               "F16", "I8",  "U8"};
    const constant_table *table = context;
    const size_t index = constant_named(table->graph, name);
    if (index == NOT_FOUND) return TACH_REFUSE("the tensor '%s' is none of its constants", name);
    if (table->ranges[index].begin != NOT_FOUND)
        return TACH_REFUSE("it has the tensor '%s' twice", name);
    const tach_graph_tensor *tensor = &table->graph->tensors[index];
    const size_t length = tach_constant_length(tensor);
    if (strcmp(entry->dtype, stored_types[tensor->dtype]) != 0 || entry->rank != 1 ||
        entry->shape[0] != length || entry->end < entry->begin ||
        entry->end - entry->begin != length * tach_dtype_bytes(tensor->dtype)) {
        return TACH_REFUSE("%s must be %zu values of %s, on one axis", name, length,
                           tach_dtype_names[tensor->dtype]);
    }
    table->ranges[index] = (tach_byte_range){entry->begin, entry->end};
    return TACH_OK;
}

static tach_status find_constants(constant_table *table) {
    const tach_graph *graph = table->graph;
    for (size_t i = 0; i < graph->tensor_count; i++) table->ranges[i].begin = NOT_FOUND;
    TACH_TRY(
        tach_visit_header(table->file->header, (tach_header_visitor){NULL, keep_range, table}));
    tach_byte_range *sorted = table->ranges + graph->tensor_count;
    size_t count = 0;
    for (size_t i = 0; i < graph->tensor_count; i++) {
        if (graph->tensors[i].role != TACH_ROLE_CONSTANT) continue;
        if (table->ranges[i].begin == NOT_FOUND) return TACH_REFUSE("constants.%zu is missing", i);
        sorted[count++] = table->ranges[i];
    }
    return tach_check_cover(table->file, sorted, count);
}

static tach_status read_constant(const void *context, size_t tensor, void *into) {
    const constant_table *table = context;
    return tach_read_range(table->file, table->ranges[tensor], into);
}

static tach_status read_description(tach_json escaped, tach_precision precision, tach_graph **out) {
    const size_t capacity = tach_json_length(escaped) + 1;
    char *text = tach_allocate(capacity, 1);
    if (!text) return TACH_OUT_OF_MEMORY;
    const bool is_text = tach_json_unescape(escaped, text, capacity);
    tach_status status =
        tach_describe_graph((tach_json){text, text + strlen(text)}, precision, out);
    if (!is_text) status = TACH_REFUSE("its graph is not JSON");
    tach_release(text);
    return status;
}

tach_status tach_read_graph(const tach_container *file, const tach_metadata *metadata,
                            tach_precision precision, tach_graph **out) {
    TACH_TRY(read_description(metadata->graph, precision, out));
    constant_table table = {file, *out,
                            tach_allocate((*out)->tensor_count, 2 * sizeof(tach_byte_range))};
    if (!table.ranges) return TACH_OUT_OF_MEMORY;
    tach_status status = find_constants(&table);
    if (status == TACH_OK)
        status = tach_finish_graph(*out, &(tach_constants){read_constant, &table});
    tach_release(table.ranges);
    return status;
}
