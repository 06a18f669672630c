/* For libFuzzer: any description of a graph is refused with a message, or gives a graph that runs
 * within its arrays. fuzz_model_file.c covers the file around the description. */
#include <ctype.h>
#include <stdlib.h>

#include "fuzz_support.h"

size_t LLVMFuzzerMutate(uint8_t *bytes, size_t size, size_t most);

int LLVMFuzzerTestOneInput(const uint8_t *bytes, size_t size) {
    tach_graph *graph = NULL;
    limit_memory();
    const tach_status status =
        load_description((const char *)bytes, size, (tach_precision)(size % 3), &graph);
    if (status == TACH_OK) {
        run_any_graph(graph, size);
    } else {
        CHECK(status == TACH_INVALID_FILE || status == TACH_OUT_OF_MEMORY);
    }
    tach_graph_free(graph);
    CHECK(tach_memory_in_use() == 0);
    return 0;
}

typedef struct {
    size_t start;
    size_t length;
} span;

/* The first size from `at` on: an integer, or an entry such as [3]. Its length is 0 at the end. */
static span next_size(const uint8_t *text, size_t size, size_t at) {
    while (at < size && !isdigit(text[at])) at++;
    size_t end = at;
    while (at > 0 && at < size && (isdigit(text[at - 1]) || text[at - 1] == '-')) at--;
    while (end < size && isdigit(text[end])) end++;
    const bool is_entry = at > 0 && end < size && text[at - 1] == '[' && text[end] == ']';
    return (span){at - is_entry, end - at + 2 * (size_t)is_entry};
}

/* Most changes of bytes only break the JSON. So this mostly replaces a size, either in one place or
 * wherever it occurs, which keeps the shapes in agreement. */
size_t LLVMFuzzerCustomMutator(uint8_t *bytes, size_t size, size_t most, unsigned seed) {
    static const char *const sizes[] = {"0",  "1",  "2",   "3",   "5",   "16",           "17",
                                        "65", "-1", "[0]", "[1]", "[2]", "1099511627776"};
    if (size == 0 || rand_r(&seed) % 5 == 0) return LLVMFuzzerMutate(bytes, size, most);
    const char *replacement = sizes[(size_t)rand_r(&seed) % COUNT(sizes)];
    const size_t length = strlen(replacement);
    const bool is_everywhere = rand_r(&seed) % 3 == 0;
    const span chosen = next_size(bytes, size, (size_t)rand_r(&seed) % size);
    uint8_t old[24];
    if (chosen.length == 0 || chosen.length > sizeof old) return size;
    memcpy(old, bytes + chosen.start, chosen.length);
    for (span at = is_everywhere ? next_size(bytes, size, 0) : chosen; at.length > 0;) {
        size_t end = at.start + at.length;
        if (at.length == chosen.length && memcmp(bytes + at.start, old, at.length) == 0) {
            if (size - at.length + length > most) break;
            memmove(bytes + at.start + length, bytes + end, size - end);
            for (size_t i = 0; i < length; i++) bytes[at.start + i] = (uint8_t)replacement[i];
            size = size - at.length + length;
            end = at.start + length;
        }
        if (!is_everywhere) break;
        at = next_size(bytes, size, end + 1 < size ? end + 1 : size);
    }
    return size;
}
