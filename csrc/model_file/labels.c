#include "model_file/labels.h"

#include <string.h>

#include "core/allocator.h"
#include "mlp/model.h"
#include "model_file/safetensors.h"

#define MAX_NUMBER_LENGTH 32

typedef enum { NO_LABEL, TEXT, NUMBER, BOOLEAN } label_kind;

static size_t class_count(const tach_mlp *mlp) { return tach_max(2, tach_mlp_output_size(mlp)); }

/* A model's block holds its labels, if any, between its layers and their names: a pointer for each
 * class, then the text. So they are freed with it. */
static char **labels_of(const tach_mlp *mlp) { return (char **)(mlp->layers + mlp->layer_count); }

static bool has_labels(const tach_mlp *mlp) { return (void *)labels_of(mlp) != (void *)mlp->names; }

const char *tach_mlp_label(const tach_mlp *mlp, size_t index) {
    return mlp && has_labels(mlp) && index < class_count(mlp) ? labels_of(mlp)[index] : NULL;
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

static tach_status make_room(tach_mlp **mlp, size_t label_bytes) {
    tach_mlp *old = *mlp;
    const size_t head_bytes = (size_t)((char *)labels_of(old) - (char *)old);
    const size_t name_bytes = old->layer_count * sizeof *old->names;
    tach_mlp *grown = tach_allocate(1, head_bytes + label_bytes + name_bytes);
    if (!grown) return TACH_OUT_OF_MEMORY;
    memcpy(grown, old, head_bytes);
    grown->names = memcpy((char *)grown + head_bytes + label_bytes, old->names, name_bytes);
    tach_release(old);
    *mlp = grown;
    return TACH_OK;
}

tach_status tach_attach_labels(tach_json escaped, tach_mlp **mlp) {
    const size_t count = class_count(*mlp), capacity = tach_json_length(escaped) + 1;
    TACH_TRY(make_room(mlp, count * sizeof(char *) + capacity));
    char *list = tach_allocate(capacity, 1);
    if (!list) return TACH_OUT_OF_MEMORY;
    const bool is_sound =
        tach_json_unescape(escaped, list, capacity) &&
        take_labels((tach_json){list, list + strlen(list)}, count, labels_of(*mlp));
    tach_release(list);
    if (is_sound) return TACH_OK;
    return TACH_REFUSE("its labels must be a list of %zu texts, numbers or booleans", count);
}
