#include "model_file/safetensors.h"

#include <string.h>

#define MALFORMED() TACH_REFUSE("its header is not the JSON of a safetensors file")

void tach_read_name(tach_json escaped, tach_name name) {
    static const char cut[] = "...";
    if (!tach_json_unescape(escaped, name, sizeof(tach_name) - sizeof cut))
        memcpy(name + strlen(name), cut, sizeof cut);
}

static bool take_name(tach_json *json, tach_name name) {
    tach_json escaped;
    if (!tach_json_string(json, &escaped)) return false;
    tach_read_name(escaped, name);
    return true;
}

static bool take_key(tach_json *json, tach_name key) {
    return take_name(json, key) && tach_json_take(json, ":");
}

/* Counts a list of sizes, and keeps the first two. */
static bool take_sizes(tach_json *json, size_t first[2], size_t *count) {
    *count = 0;
    if (!tach_json_take(json, "[")) return false;
    if (tach_json_take(json, "]")) return true;
    do {
        size_t ignored = 0;
        if (!tach_json_size(json, *count < 2 ? &first[*count] : &ignored)) return false;
        ++*count;
    } while (tach_json_take(json, ","));
    return tach_json_take(json, "]");
}

/* Exactly the three fields, in any order. */
static bool take_entry(tach_json *json, tach_entry *entry) {
    bool has_dtype = false, has_shape = false;
    size_t offsets[2] = {0}, offset_count = 0;
    for (int i = 0; i < 3; i++) {
        tach_name key;
        if (!tach_json_take(json, i == 0 ? "{" : ",") || !take_key(json, key)) return false;
        bool is_taken = false;
        if (strcmp(key, "dtype") == 0) {
            is_taken = has_dtype = take_name(json, entry->dtype);
        } else if (strcmp(key, "shape") == 0) {
            is_taken = has_shape = take_sizes(json, entry->shape, &entry->rank);
        } else if (strcmp(key, "data_offsets") == 0) {
            is_taken = take_sizes(json, offsets, &offset_count);
        }
        if (!is_taken) return false;
    }
    entry->begin = offsets[0];
    entry->end = offsets[1];
    return has_dtype && has_shape && offset_count == 2 && tach_json_take(json, "}");
}

static tach_status visit_metadata(tach_json *json, tach_header_visitor visitor) {
    if (!tach_json_take(json, "{")) return MALFORMED();
    if (tach_json_take(json, "}")) return TACH_OK;
    do {
        tach_name key;
        tach_json value;
        if (!take_key(json, key) || !tach_json_string(json, &value)) return MALFORMED();
        if (visitor.metadata) TACH_TRY(visitor.metadata(visitor.context, key, value));
    } while (tach_json_take(json, ","));
    return tach_json_take(json, "}") ? TACH_OK : MALFORMED();
}

tach_status tach_visit_header(tach_json header, tach_header_visitor visitor) {
    bool has_metadata = false;
    if (!tach_json_take(&header, "{")) return MALFORMED();
    do {
        tach_name name;
        if (!take_key(&header, name)) return MALFORMED();
        if (strcmp(name, "__metadata__") == 0) {
            if (has_metadata) return MALFORMED();
            has_metadata = true;
            TACH_TRY(visit_metadata(&header, visitor));
        } else {
            tach_entry entry = {0};
            if (!take_entry(&header, &entry)) return MALFORMED();
            if (visitor.tensor) TACH_TRY(visitor.tensor(visitor.context, name, &entry));
        }
    } while (tach_json_take(&header, ","));
    return tach_json_take(&header, "}") && tach_json_is_over(&header) ? TACH_OK : MALFORMED();
}
