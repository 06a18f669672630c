/* The header of a safetensors file, whatever it holds. */
#ifndef TACH_MODEL_FILE_SAFETENSORS_H
#define TACH_MODEL_FILE_SAFETENSORS_H

#include "core/error.h"
#include "model_file/json.h"

#define TACH_REFUSE(...) TACH_FAIL(TACH_INVALID_FILE, __VA_ARGS__)

/* Longer than any name that a model file uses. */
typedef char tach_name[48];

typedef struct {
    tach_name dtype;
    size_t rank;
    size_t shape[2]; /* the first two axes */
    size_t begin;    /* counted from the header's end */
    size_t end;
} tach_entry;

/* Either function may be NULL. `value` is still escaped. */
typedef struct {
    tach_status (*metadata)(void *context, const char *key, tach_json value);
    tach_status (*tensor)(void *context, const char *name, const tach_entry *entry);
    void *context;
} tach_header_visitor;

/* Checks the header's syntax, and reports what it holds in the order that it comes. */
tach_status tach_visit_header(tach_json header, tach_header_visitor visitor);

/* Unescapes a name. One that is too long or holds a NUL ends in "...", and so matches nothing. */
void tach_read_name(tach_json escaped, tach_name name);

#endif
