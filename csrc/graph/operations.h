/* The operations of an elementwise node. */
#ifndef TACH_GRAPH_OPERATIONS_H
#define TACH_GRAPH_OPERATIONS_H

#include "graph/graph.h"
#include "kernels/elementwise.h"

/* `condition` is read by `where` alone, whose other two arguments are the job's. */
typedef void tach_scalar_loop(const tach_map_job *job, const tach_map_rows *condition);

/* One operation on one type. The frequent ones are vectorized kernels, and the rest plain loops. */
typedef struct {
    enum { TACH_BY_MAP, TACH_BY_ACTIVATE, TACH_BY_LOOP } method;
    int code; /* a tach_map_op or a tach_activation */
    tach_scalar_loop *loop;
    tach_dtype result;
} tach_operation;

/* 1 to 3, or 0 for an unknown name. */
size_t tach_operation_arity(const char *name);

/* False if the operation does not take that type. */
bool tach_find_operation(const char *name, tach_dtype dtype, tach_operation *out);

#endif
