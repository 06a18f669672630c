#include "graph/kind.h"

#include <string.h>

/* The build defines TACH_NODE_KINDS as KIND(name) for each file in graph/nodes/. */
#include "node_kinds.h"

#define KIND(name) extern const tach_kind tach_##name##_kind;
TACH_NODE_KINDS
#undef KIND

const tach_kind *tach_find_kind(const char *name) {
#define KIND(name) &tach_##name##_kind,
    static const tach_kind *const kinds[] = {TACH_NODE_KINDS NULL};
#undef KIND
    const tach_kind *const *kind = kinds;
    while (*kind && strcmp((*kind)->name, name) != 0) kind++;
    return *kind;
}
