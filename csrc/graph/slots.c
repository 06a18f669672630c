/* Lets temporaries whose lifetimes do not overlap share memory. A slot is as large as the largest
 * of its tensors, so the assignment holds at any sizes, and only the offsets follow a call's. */
#include "core/allocator.h"
#include "graph/kind.h"
#include "graph/stages.h"

/* Tensors are matched to slots by their size when each free axis has this length. */
#define TYPICAL_AXIS 64
#define SIZE_CLASSES 64

typedef struct {
    size_t next_free;
    size_t size_class;
    size_t holder; /* the tensor that is in it */
} slot;

typedef struct {
    tach_graph *graph;
    const tach_uses *uses;
    const int64_t *entries; /* NULL if the typical sizes are beyond a limit */
    slot *slots;
    /* For each power of two, the free slot of that size that was used last, and so is in cache. */
    size_t free_slots[SIZE_CLASSES];
} assignment;

static size_t size_class_of(const assignment *a, const tach_graph_tensor *tensor) {
    size_t length = 0;
    if (!a->entries || !tach_evaluate_shape(tensor->shape, tensor->rank, a->entries, NULL, &length))
        return 0;
    return (size_t)(63 - __builtin_clzll(length * tach_dtype_bytes(tensor->dtype) + 1));
}

static void forget_free_slots(assignment *a) {
    for (size_t i = 0; i < SIZE_CLASSES; i++) a->free_slots[i] = TACH_ABSENT;
}

// NOLINTBEGIN(*security.ArrayBound): a size class is the place of a bit in 64

/* The free list of the nearest size, preferring a larger one; NULL if all are empty. */
static size_t *nearest_free_list(assignment *a, size_t wanted) {
    for (size_t distance = 0; distance < SIZE_CLASSES; distance++) {
        if (wanted + distance < SIZE_CLASSES && a->free_slots[wanted + distance] != TACH_ABSENT)
            return &a->free_slots[wanted + distance];
        if (distance <= wanted && a->free_slots[wanted - distance] != TACH_ABSENT)
            return &a->free_slots[wanted - distance];
    }
    return NULL;
}

static void take_slot(assignment *a, size_t index) {
    tach_graph_tensor *tensor = &a->graph->tensors[index];
    const size_t size_class = size_class_of(a, tensor);
    size_t *list = nearest_free_list(a, size_class);
    tensor->slot = list ? *list : a->graph->slot_count++;
    slot *taken = &a->slots[tensor->slot];
    if (list) *list = taken->next_free;
    taken->size_class = list ? tach_max(taken->size_class, size_class) : size_class;
    taken->holder = index;
}

static void free_slot(assignment *a, size_t index) {
    const size_t number = a->graph->tensors[index].slot;
    slot *freed = &a->slots[number];
    if (freed->holder != index) return;
    freed->holder = TACH_ABSENT;
    freed->next_free = a->free_slots[freed->size_class];
    a->free_slots[freed->size_class] = number;
}

// NOLINTEND(*security.ArrayBound)

/* Whether the two views would reach the same addresses, if their tensors shared a slot. */
static bool are_alike(const tach_graph *graph, const tach_view *a, const tach_view *b) {
    const tach_graph_tensor *s = &graph->tensors[a->tensor], *t = &graph->tensors[b->tensor];
    return s->role == t->role && s->dtype == t->dtype && s->is_local == t->is_local &&
           s->may_pad_rows == t->may_pad_rows && s->rank == t->rank &&
           tach_are_equal_sizes(s->shape, t->shape, s->rank) && tach_reach_same_places(a, b);
}

/* Hands the slot of an input that ends here to the node's result. A residual is then summed in
 * place, which saves reading the result's cache lines before they are written. */
static void overwrite_an_input(assignment *a, size_t index, bool is_local) {
    const tach_node *node = &a->graph->nodes[index];
    const tach_view *y = &node->views[node->view_count - 1];
    for (size_t i = 0; i < node->input_count; i++) {
        const tach_view *x = &node->views[i];
        if (!(node->kind->overwritable_inputs >> i & 1) || !tach_is_present(x)) continue;
        const tach_graph_tensor *input = &a->graph->tensors[x->tensor];
        tach_graph_tensor *result = &a->graph->tensors[y->tensor];
        size_t views_of_input = 0;
        for (size_t v = 0; v < node->view_count; v++)
            views_of_input += node->views[v].tensor == x->tensor;
        if (input->slot == TACH_ABSENT || result->slot != TACH_ABSENT ||
            input->is_local != is_local || a->uses[x->tensor].last_node != index ||
            views_of_input > 1 || !are_alike(a->graph, x, y))
            continue;
        result->slot = input->slot;
        a->slots[result->slot].holder = y->tensor;
    }
}

/* Gives slots to the tensors that nodes `first` to `end` start, and then frees those that they end.
 */
static void assign_for_nodes(assignment *a, size_t first, size_t end, bool is_local) {
    if (end == first + 1) overwrite_an_input(a, first, is_local);
    for (int is_freeing = 0; is_freeing < 2; is_freeing++) {
        for (const tach_node *node = a->graph->nodes + first; node < a->graph->nodes + end;
             node++) {
            for (const tach_view *view = node->views; view < node->views + node->view_count;
                 view++) {
                if (!tach_is_present(view)) continue;
                const tach_graph_tensor *tensor = &a->graph->tensors[view->tensor];
                if (tensor->role != TACH_ROLE_TEMPORARY || tensor->is_local != is_local) continue;
                if (tensor->slot == TACH_ABSENT) take_slot(a, view->tensor);
                if (is_freeing && a->uses[view->tensor].last_node < end) free_slot(a, view->tensor);
            }
        }
    }
}

static void assign_all(assignment *a) {
    tach_graph *graph = a->graph;
    tach_stage *const end = graph->stages + graph->stage_count;
    forget_free_slots(a);
    /* A split stage's nodes take turns, so what any of them uses lives through the whole stage. */
    for (const tach_stage *stage = graph->stages; stage < end; stage++) {
        const size_t together = stage->is_split ? stage->end_node - stage->first_node : 1;
        for (size_t i = stage->first_node; i < stage->end_node; i += together)
            assign_for_nodes(a, i, i + together, false);
    }
    graph->arena_slots = graph->slot_count;
    for (tach_stage *stage = graph->stages; stage < end; stage++) {
        forget_free_slots(a);
        stage->first_slot = graph->slot_count;
        for (size_t i = stage->first_node; i < stage->end_node; i++)
            assign_for_nodes(a, i, i + 1, true);
        stage->end_slot = graph->slot_count;
    }
}

tach_status tach_assign_slots(tach_graph *graph, const tach_uses *uses) {
    const size_t entry_count = tach_entry_count(graph);
    int64_t *entries =
        tach_allocate(1, entry_count * sizeof *entries + graph->tensor_count * sizeof(slot));
    if (!entries) return TACH_OUT_OF_MEMORY;
    size_t axes[TACH_GRAPH_MAX_AXES];
    for (size_t i = 0; i < TACH_GRAPH_MAX_AXES; i++) axes[i] = TYPICAL_AXIS;
    assignment a = {graph,
                    uses,
                    tach_evaluate_sizes(graph, axes, entries) ? entries : NULL,
                    (slot *)(entries + entry_count),
                    {0}};
    assign_all(&a);
    tach_release(entries);
    return TACH_OK;
}
