/* Strict JSON tokens. The caller spells out the structure that it expects, so nothing recurses.
 *
 * Each function skips white space and takes its token, or returns false. */
#ifndef TACH_MODEL_FILE_JSON_H
#define TACH_MODEL_FILE_JSON_H

#include <stdbool.h>
#include <stddef.h>

/* Text that is yet to be read. It need not end in a NUL. */
typedef struct {
    const char *at;
    const char *end;
} tach_json;

static inline size_t tach_json_length(tach_json json) { return (size_t)(json.end - json.at); }

/* Punctuation, or a word such as true. */
bool tach_json_take(tach_json *json, const char *token);
bool tach_json_is_over(tach_json *json);

/* `escaped` is what lies between the quotes. It is valid UTF-8, with no lone surrogate. */
bool tach_json_string(tach_json *json, tach_json *escaped);

/* Writes such a string and a NUL, in at most its escaped length + 1 bytes. False if that exceeds
 * `capacity` or the string holds a NUL; `text` is then cut off there. */
bool tach_json_unescape(tach_json escaped, char *text, size_t capacity);

bool tach_json_number(tach_json *json, tach_json *spelling);

/* The number of items in the list that `json` is just inside of, without taking them. It is right
 * if the list is well formed. */
size_t tach_json_count_items(tach_json json);

/* A whole number of at most 18 digits, with no sign. */
bool tach_json_size(tach_json *json, size_t *value);

#endif
