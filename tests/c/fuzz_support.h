/* What the two fuzzers do with a graph that has loaded. */
#ifndef TACH_TESTS_FUZZ_SUPPORT_H
#define TACH_TESTS_FUZZ_SUPPORT_H

#include <stdint.h>

#include "sample_graphs.h"

/* A valid graph may ask for gigabytes. From here on, the library gets no block above 4 MiB. */
void limit_memory(void);

/* Runs it at several sizes, which `seed` chooses, between pages that fault. A graph that would take
 * long is only planned. */
void run_any_graph(const tach_graph *graph, size_t seed);

#endif
