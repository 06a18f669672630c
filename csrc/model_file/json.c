#include "model_file/json.h"

#include <stdint.h>
#include <string.h>

#define MAX_SIZE_DIGITS 18
#define NOT_A_CHARACTER UINT32_MAX

static bool take_any(tach_json *json, const char *characters) {
    if (json->at == json->end || *json->at == '\0' || !strchr(characters, *json->at)) return false;
    json->at++;
    return true;
}

static void skip_space(tach_json *json) {
    while (take_any(json, " \t\n\r")) {
    }
}

static size_t take_digits(tach_json *json) {
    size_t count = 0;
    while (take_any(json, "0123456789")) count++;
    return count;
}

bool tach_json_take(tach_json *json, const char *token) {
    skip_space(json);
    const size_t length = strlen(token);
    if (tach_json_length(*json) < length || memcmp(json->at, token, length) != 0) return false;
    json->at += length;
    return true;
}

bool tach_json_is_over(tach_json *json) {
    skip_space(json);
    return json->at == json->end;
}

static bool is_surrogate(uint32_t code) { return code >= 0xd800 && code <= 0xdfff; }

/* The uXXXX after a backslash. */
static uint32_t take_code_unit(tach_json *json) {
    if (!take_any(json, "u")) return NOT_A_CHARACTER;
    uint32_t code = 0;
    for (int i = 0; i < 4; i++) {
        if (!take_any(json, "0123456789abcdefABCDEF")) return NOT_A_CHARACTER;
        const uint32_t digit = (unsigned char)json->at[-1];
        code = code * 16 + (digit <= '9' ? digit - '0' : (digit | 0x20) - 'a' + 10);
    }
    return code;
}

static uint32_t take_escape(tach_json *json) {
    static const char letters[] = "\"\\/bfnrt", meanings[] = "\"\\/\b\f\n\r\t";
    if (take_any(json, letters)) return (uint32_t)meanings[strchr(letters, json->at[-1]) - letters];
    const uint32_t high = take_code_unit(json);
    if (!is_surrogate(high)) return high;
    if (high >= 0xdc00 || !take_any(json, "\\")) return NOT_A_CHARACTER;
    const uint32_t low = take_code_unit(json);
    if (low < 0xdc00 || low > 0xdfff) return NOT_A_CHARACTER;
    return 0x10000 + ((high - 0xd800) << 10) + (low - 0xdc00);
}

static size_t utf8_length(uint32_t code) {
    return code < 0x80 ? 1 : code < 0x800 ? 2 : code < 0x10000 ? 3 : 4;
}

static uint32_t take_character(tach_json *json) {
    if (json->at == json->end) return NOT_A_CHARACTER;
    const uint32_t lead = (unsigned char)*json->at++;
    if (lead == '\\') return take_escape(json);
    if (lead < 0x80) return lead < 0x20 ? NOT_A_CHARACTER : lead;
    if (lead < 0xc0 || lead >= 0xf8) return NOT_A_CHARACTER;
    const size_t length = lead < 0xe0 ? 2 : lead < 0xf0 ? 3 : 4;
    uint32_t code = lead & (0x7fU >> length);
    for (size_t i = 1; i < length; i++) {
        if (json->at == json->end || (*json->at & 0xc0) != 0x80) return NOT_A_CHARACTER;
        code = code << 6 | (uint32_t)(*json->at++ & 0x3f);
    }
    const bool is_valid = utf8_length(code) == length && code <= 0x10ffff && !is_surrogate(code);
    return is_valid ? code : NOT_A_CHARACTER;
}

bool tach_json_string(tach_json *json, tach_json *escaped) {
    if (!tach_json_take(json, "\"")) return false;
    const char *start = json->at;
    while (!take_any(json, "\"")) {
        if (take_character(json) == NOT_A_CHARACTER) return false;
    }
    *escaped = (tach_json){start, json->at - 1};
    return true;
}

bool tach_json_unescape(tach_json escaped, char *text, size_t capacity) {
    static const uint32_t lead_bits[] = {0, 0, 0xc0, 0xe0, 0xf0};
    *text = '\0';
    for (size_t used = 0; escaped.at != escaped.end;) {
        uint32_t code = take_character(&escaped);
        const size_t length = utf8_length(code);
        if (code == 0 || used + length >= capacity) return false;
        for (size_t i = length - 1; i > 0; i--, code >>= 6)
            text[used + i] = (char)(0x80 | (code & 0x3f));
        text[used] = (char)(lead_bits[length] | code);
        used += length;
        text[used] = '\0';
    }
    return true;
}

bool tach_json_number(tach_json *json, tach_json *spelling) {
    skip_space(json);
    const char *start = json->at;
    (void)take_any(json, "-");
    if (!take_any(json, "0") && take_digits(json) == 0) return false;
    if (take_any(json, ".") && take_digits(json) == 0) return false;
    if (take_any(json, "eE")) {
        (void)take_any(json, "+-");
        if (take_digits(json) == 0) return false;
    }
    *spelling = (tach_json){start, json->at};
    return true;
}

bool tach_json_size(tach_json *json, size_t *value) {
    tach_json digits;
    if (!tach_json_number(json, &digits) || tach_json_length(digits) > MAX_SIZE_DIGITS)
        return false;
    *value = 0;
    while (take_any(&digits, "0123456789")) *value = *value * 10 + (size_t)(digits.at[-1] - '0');
    return digits.at == digits.end;
}

size_t tach_json_count_items(tach_json json) {
    if (tach_json_take(&json, "]")) return 0;
    size_t count = 1;
    for (size_t depth = 1; depth > 0 && json.at != json.end;) {
        tach_json text;
        if (*json.at == '"') {
            if (!tach_json_string(&json, &text)) break;
            continue;
        }
        const char character = *json.at++;
        if (character == '[') depth++;
        if (character == ']') depth--;
        if (character == ',' && depth == 1) count++;
    }
    return count;
}
