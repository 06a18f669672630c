/* The public functions that load a model, from a path or from memory. */
#include <stdio.h>
#include <string.h>

#include "core/allocator.h"
#include "mlp/model.h"
#include "model_file/readers.h"

/* Where the model goes. The caller asks for one of the two. */
typedef struct {
    tach_mlp **mlp;
    tach_graph **graph;
} destination;

static tach_status read_model(const tach_container *file, tach_precision precision, tach_mlp **mlp,
                              tach_graph **graph) {
    tach_metadata metadata;
    TACH_TRY(tach_read_metadata(file->header, &metadata));
    if (!metadata.graph.at) return tach_read_mlp(file, &metadata, precision, mlp);
    if (!graph) return TACH_REFUSE("it holds a graph, not an MLP: load it with tach_graph_load");
    return tach_read_graph(file, &metadata, precision, graph);
}

static tach_status load_source(const tach_source *source, tach_precision precision,
                               destination out) {
    tach_container file;
    tach_mlp *mlp = NULL;
    tach_graph *graph = NULL;
    tach_status status = tach_open_container(source, &file);
    if (status == TACH_OK) status = read_model(&file, precision, &mlp, out.graph ? &graph : NULL);
    tach_release(file.header_copy);
    if (status != TACH_OK) {
        tach_mlp_free(mlp);
        tach_graph_free(graph);
    } else if (out.graph) {
        *out.graph = mlp ? tach_mlp_into_graph(mlp) : graph;
    } else {
        *out.mlp = mlp;
    }
    return status;
}

static tach_status check_arguments(const void *source, const char *source_name,
                                   tach_precision precision, destination out) {
    if (out.mlp) *out.mlp = NULL;
    if (out.graph) *out.graph = NULL;
    if (!source || !(out.mlp || out.graph)) {
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "cannot load a model: %s is NULL",
                         source ? "out" : source_name);
    }
    if ((unsigned)precision > TACH_INT8)
        return TACH_FAIL(TACH_INVALID_ARGUMENT, "unknown precision %d", (int)precision);
    return TACH_OK;
}

/* Of a long path only the end, so that the cause is never cut off. */
static tach_status naming(const char *path, tach_status status) {
    enum { LONGEST_PATH = 200 };
    if (status == TACH_OK) return status;
    char cause[256];
    (void)snprintf(cause, sizeof cause, "%s", tach_last_error());
    const size_t length = strlen(path), skipped = length > LONGEST_PATH ? length - LONGEST_PATH : 0;
    return TACH_FAIL(status, "cannot load %s%s: %s", skipped ? "..." : "", path + skipped, cause);
}

static tach_status load_path(const char *path, tach_precision precision, destination out) {
    TACH_TRY(check_arguments(path, "path", precision, out));
    tach_source source;
    tach_status status = tach_source_open(path, &source);
    if (status == TACH_OK) {
        status = load_source(&source, precision, out);
        tach_source_close(&source);
    }
    return naming(path, status);
}

static tach_status load_memory(const void *bytes, size_t size, tach_precision precision,
                               destination out) {
    TACH_TRY(check_arguments(bytes, "bytes", precision, out));
    const tach_source source = {.memory = bytes, .size = size};
    return naming("the model", load_source(&source, precision, out));
}

tach_status tach_mlp_load(const char *path, tach_precision precision, tach_mlp **out) {
    return load_path(path, precision, (destination){.mlp = out});
}

tach_status tach_mlp_load_memory(const void *bytes, size_t size, tach_precision precision,
                                 tach_mlp **out) {
    return load_memory(bytes, size, precision, (destination){.mlp = out});
}

tach_status tach_graph_load(const char *path, tach_precision precision, tach_graph **out) {
    return load_path(path, precision, (destination){.graph = out});
}

tach_status tach_graph_load_memory(const void *bytes, size_t size, tach_precision precision,
                                   tach_graph **out) {
    return load_memory(bytes, size, precision, (destination){.graph = out});
}
