/* The safetensors file around an MLP or a graph: its header, and the bytes of its tensors. */
#ifndef TACH_MODEL_FILE_CONTAINER_H
#define TACH_MODEL_FILE_CONTAINER_H

#include "core/source.h"
#include "model_file/safetensors.h"

typedef struct {
    const tach_source *source;
    tach_json header;
    size_t data_start;
    char *header_copy; /* for the caller to release, even after a failure */
} tach_container;

/* Where a tensor lies, counted from the header's end. */
typedef struct {
    size_t begin;
    size_t end;
} tach_byte_range;

tach_status tach_open_container(const tach_source *source, tach_container *out);

/* Checks that the tensors fill the file exactly, so that their size is bounded by the file's. It
 * sorts `ranges`. */
tach_status tach_check_cover(const tach_container *file, tach_byte_range *ranges, size_t count);

tach_status tach_read_range(const tach_container *file, tach_byte_range range, void *into);

#endif
