#include "model_file/container.h"

#include <stdint.h>
#include <string.h>

#include "core/allocator.h"
#include "core/sort.h"

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "model files are little-endian");

#define MAX_FILE_BYTES ((size_t)4 << 30)
#define MAX_HEADER_BYTES ((size_t)16 << 20)
#define LENGTH_BYTES sizeof(uint64_t)

tach_status tach_open_container(const tach_source *source, tach_container *out) {
    *out = (tach_container){.source = source};
    if (source->size > MAX_FILE_BYTES) return TACH_REFUSE("it is beyond the limit of 4 GiB");
    char start[LENGTH_BYTES + 1];
    if (source->size < sizeof start) return TACH_REFUSE("it is empty or cut off");
    TACH_TRY(tach_source_read(source, 0, sizeof start, start));
    if (memcmp(start, "version h", sizeof start) == 0)
        return TACH_REFUSE("it is a Git LFS pointer, not the model: run git lfs pull");
    uint64_t length = 0;
    memcpy(&length, start, sizeof length);
    if (start[LENGTH_BYTES] != '{' || length > MAX_FILE_BYTES)
        return TACH_REFUSE("it is not a model file: make one with tensortach convert or MLP.save");
    if (length > MAX_HEADER_BYTES) return TACH_REFUSE("its header is beyond the limit of 16 MiB");
    out->data_start = LENGTH_BYTES + length;
    if (out->data_start > source->size) return TACH_REFUSE("it is cut off, within its header");
    if (source->memory) {
        out->header = (tach_json){source->memory + LENGTH_BYTES, source->memory + out->data_start};
        return TACH_OK;
    }
    out->header_copy = tach_allocate(length, 1);
    if (!out->header_copy) return TACH_OUT_OF_MEMORY;
    out->header = (tach_json){out->header_copy, out->header_copy + length};
    return tach_source_read(source, LENGTH_BYTES, length, out->header_copy);
}

/* An empty tensor may begin where another does. */
static bool comes_before(const void *first, const void *second) {
    const tach_byte_range *a = first, *b = second;
    return a->begin != b->begin ? a->begin < b->begin : a->end < b->end;
}

tach_status tach_check_cover(const tach_container *file, tach_byte_range *ranges, size_t count) {
    const size_t data_bytes = file->source->size - file->data_start;
    tach_sort(ranges, count, sizeof *ranges, comes_before);
    size_t end = 0;
    for (size_t i = 0; i < count; i++) {
        if (ranges[i].begin != end) return TACH_REFUSE("its tensors overlap or leave a gap");
        end = ranges[i].end;
    }
    if (end > data_bytes) return TACH_REFUSE("it is cut off, %zu bytes short", end - data_bytes);
    if (end < data_bytes) return TACH_REFUSE("%zu bytes follow its last tensor", data_bytes - end);
    return TACH_OK;
}

tach_status tach_read_range(const tach_container *file, tach_byte_range range, void *into) {
    return tach_source_read(file->source, file->data_start + range.begin, range.end - range.begin,
                            into);
}
