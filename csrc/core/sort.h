/* Shell's sort, since qsort may call malloc behind the back of the host's allocator. */
#ifndef TACH_CORE_SORT_H
#define TACH_CORE_SORT_H

#include <stdbool.h>
#include <string.h>

/* Items are at most 16 bytes. */
static inline void tach_sort(void *items, size_t count, size_t size,
                             bool (*comes_before)(const void *, const void *)) {
    char *bytes = items;
    size_t gap = 1;
    while (gap < count / 3) gap = 3 * gap + 1;
    for (; gap > 0; gap /= 3) {
        for (size_t i = gap; i < count; i++) {
            _Alignas(16) char moved[16];
            memcpy(moved, bytes + i * size, size);
            size_t j = i;
            for (; j >= gap && comes_before(moved, bytes + (j - gap) * size); j -= gap)
                memcpy(bytes + j * size, bytes + (j - gap) * size, size);
            memcpy(bytes + j * size, moved, size);
        }
    }
}

#endif
