#include "model_file/labels.h"

#include <string.h>

#include "core/allocator.h"
#include "mlp/model.h"
#include "model_file/safetensors.h"

#define MAX_NUMBER_LENGTH 32

typedef enum { NO_LABEL, TEXT, NUMBER, BOOLEAN } label_kind;

static size_t class_count(const tach_mlp *mlp) { return tach_max(2, tach_mlp_output_size(mlp)); }

const char *tach_mlp_label(const tach_mlp *mlp, size_t index) {
    return mlp && mlp->labels && index < class_count(mlp) ? mlp->labels[index] : NULL;
}

/* Writes no more than it takes, and a NUL. */
static label_kind take_label(tach_json *list, char *text) {
    tach_json token = *list;
    if (tach_json_take(&token, "\"")) {
        const bool is_text = tach_json_string(list, &token) &&
                             tach_json_unescape(token, text, tach_json_length(token) + 1);
        return is_text ? TEXT : NO_LABEL;
    }
    const bool is_boolean = tach_json_take(list, "true") || tach_json_take(list, "false");
    token.end = list->at;
    if (!is_boolean && !tach_json_number(list, &token)) return NO_LABEL;
    const size_t length = tach_json_length(token);
    if (length > MAX_NUMBER_LENGTH) return NO_LABEL;
    memcpy(text, token.at, length);
    text[length] = '\0';
    return is_boolean ? BOOLEAN : NUMBER;
}

/* Each label's NUL takes the room of the bracket or comma before it. */
static bool take_labels(tach_json list, size_t count, char **labels) {
    char *text = (char *)(labels + count);
    label_kind first = NO_LABEL;
    for (size_t i = 0; i < count; i++) {
        if (!tach_json_take(&list, i == 0 ? "[" : ",")) return false;
        const label_kind kind = take_label(&list, text);
        if (i == 0) first = kind;
        if (kind == NO_LABEL || kind != first) return false;
        labels[i] = text;
        text += strlen(text) + 1;
    }
    return tach_json_take(&list, "]") && tach_json_is_over(&list);
}

tach_status tach_attach_labels(tach_json escaped, tach_mlp *mlp) {
    const size_t count = class_count(mlp), capacity = tach_json_length(escaped) + 1;
    mlp->labels = (char **)tach_allocate(1, count * sizeof(char *) + capacity);
    if (!mlp->labels) return TACH_OUT_OF_MEMORY;
    char *list = tach_allocate(capacity, 1);
    if (!list) return TACH_OUT_OF_MEMORY;
    const bool is_sound = tach_json_unescape(escaped, list, capacity) &&
                          take_labels((tach_json){list, list + strlen(list)}, count, mlp->labels);
    tach_release(list);
    if (is_sound) return TACH_OK;
    return TACH_REFUSE("its labels must be a list of %zu texts, numbers or booleans", count);
}
