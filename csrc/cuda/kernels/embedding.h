/* The parameters of embedding.cu. */
#ifndef TACH_CUDA_KERNELS_EMBEDDING_H
#define TACH_CUDA_KERNELS_EMBEDDING_H

#include <stdbool.h>
#include <stdint.h>

#include "cuda/kernels/rows.h"

typedef struct {
    tach_rows rows;
    size_t table_rows;
    const int64_t *ids;
    const float *table;
    float *y;
} tach_embedding_parameters;

/* The backward pass takes the ids in chunks of this many. */
enum { TACH_ID_CHUNK = 256 };

typedef struct {
    bool leads;   /* its id is in the table, and not earlier in the chunk */
    uint8_t next; /* how much further on the chunk has that id again; or 0 */
} tach_id_link;

typedef struct {
    size_t count, width, table_rows;
    const int64_t *ids;
    const float *grad;
    tach_id_link *links; /* one for each id */
    float *chunk_sums;   /* shaped as grad; only an id's first row is used */
    float *table_grad;   /* starts as zeros */
} tach_embedding_backward_parameters;

#endif
