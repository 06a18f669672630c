/* Random-access reading from a file or from memory. */
#ifndef TACH_CORE_SOURCE_H
#define TACH_CORE_SOURCE_H

#include <stddef.h>

#include "tensortach/status.h"

typedef struct {
    const char *memory; /* NULL for a file */
    int descriptor;
    size_t size;
} tach_source;

/* Opens a regular file, and refuses anything else. The caller adds the path to the error
 * message. */
tach_status tach_source_open(const char *path, tach_source *out);
void tach_source_close(const tach_source *source);

/* The caller has checked that the range lies within `size`. */
tach_status tach_source_read(const tach_source *source, size_t offset, size_t bytes, void *into);

#endif
