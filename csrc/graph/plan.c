#include "graph/plan.h"

#include <stdio.h>
#include <string.h>

#include "core/allocator.h"
#include "graph/kind.h"
#include "kernels/dense.h"

/* A stage with no weights takes blocks whose largest step moves about this much. */
#define BLOCK_BYTES ((size_t)64 << 10)
/* Very wide layers get shorter blocks, down to one item. */
#define MOST_LOCAL_BYTES ((size_t)32 << 20)
/* Beside cached weights, a thread's rows need only fill a tile. */
#define TILE_ROWS ((size_t)6)

/* Takes the next part of a block, or only counts it where `block` is NULL. */
static void *next_part(char *block, size_t *used, size_t count, size_t size) {
    void *part = block ? block + *used : NULL;
    *used += tach_round_up(count * size, TACH_CACHE_LINE);
    return part;
}

static size_t lay_out(const tach_graph *graph, char *block, tach_plan *plan) {
    size_t used = tach_round_up(sizeof *plan, TACH_CACHE_LINE);
    *plan = (tach_plan){.graph = graph};
    plan->stages = next_part(block, &used, graph->stage_count, sizeof *plan->stages);
    plan->steps = next_part(block, &used, graph->node_count, sizeof *plan->steps);
    for (size_t i = 0; i < graph->node_count; i++) {
        void *arguments = next_part(block, &used, 1, graph->nodes[i].kind->argument_bytes);
        if (block) plan->steps[i].arguments = arguments;
    }
    plan->costs = next_part(block, &used, graph->node_count, sizeof *plan->costs);
    plan->entries = next_part(block, &used, tach_entry_count(graph), sizeof *plan->entries);
    plan->lengths = next_part(block, &used, graph->tensor_count, sizeof *plan->lengths);
    plan->slot_offsets = next_part(block, &used, graph->slot_count, sizeof *plan->slot_offsets);
    plan->states = next_part(block, &used, graph->state_count, sizeof *plan->states);
    return used;
}

tach_status tach_plan_create(const tach_graph *graph, tach_plan **out) {
    tach_plan counted;
    *out = tach_allocate(1, lay_out(graph, NULL, &counted));
    if (!*out) return TACH_OUT_OF_MEMORY;
    lay_out(graph, (char *)*out, *out);
    return TACH_OK;
}

static tach_status refuse(const tach_plan *plan, const char *cause) {
    return tach_refuse_sizes(plan->graph, plan->sizes, cause);
}

static tach_status refuse_node(const tach_plan *plan, const tach_node *node, const char *cause) {
    char text[200];
    (void)snprintf(text, sizeof text, "%s node '%.60s' %s", node->kind->name, node->name, cause);
    return refuse(plan, text);
}

static tach_status evaluate(tach_plan *plan) {
    const tach_graph *graph = plan->graph;
    if (!tach_evaluate_sizes(graph, plan->sizes, plan->entries))
        return refuse(plan, "a size is beyond the limit of 2^40");
    for (size_t i = 0; i < graph->requirement_count; i++) {
        const tach_requirement *needed = &graph->requirements[i];
        if (tach_size_value(needed->smaller, plan->entries) >
            tach_size_value(needed->larger, plan->entries))
            return refuse(plan, needed->message);
    }
    for (size_t i = 0; i < graph->tensor_count; i++) {
        const tach_graph_tensor *tensor = &graph->tensors[i];
        if (!tach_evaluate_shape(tensor->shape, tensor->rank, plan->entries, NULL,
                                 &plan->lengths[i]))
            return refuse(plan,
                          "a tensor has a negative axis, or more than the limit of 2^40 values");
    }
    return TACH_OK;
}

static tach_status plan_states(tach_plan *plan) {
    for (size_t i = 0; i < plan->graph->state_count; i++) {
        const tach_graph_state *state = &plan->graph->states[i];
        const size_t length = plan->lengths[state->view.tensor];
        const size_t bytes = tach_dtype_bytes(tach_view_dtype(plan->graph, &state->view));
        const int64_t kept = tach_size_value(state->kept, plan->entries);
        tach_extent extent;
        if (kept < 0 || (size_t)kept > length ||
            !tach_evaluate_view(&state->view, plan->entries, (size_t)kept, &extent))
            return refuse(plan, "a state reaches outside its tensor");
        uint64_t hash = 0;
        for (size_t axis = 0; axis < extent.rank; axis++)
            hash = (hash + extent.shape[axis]) * 0x9e3779b97f4a7c15U;
        plan->states[i] = (tach_state_plan){length * bytes, (size_t)kept * bytes, hash, true};
    }
    return TACH_OK;
}

/* The values from one item of a local tensor to the next. */
static size_t local_stride(const tach_plan *plan, const tach_graph_tensor *tensor) {
    const size_t width = (size_t)tach_size_value(tensor->shape[1], plan->entries);
    return tensor->may_pad_rows && width >= TACH_PANEL_COLUMNS ? tach_odd_lines(width) : width;
}

/* Turns the sizes of slots into their offsets, and gives the total. */
static size_t place_slots(size_t *slots, size_t count) {
    size_t total = 0;
    for (size_t i = 0; i < count; i++) {
        const size_t bytes = tach_round_up(slots[i], TACH_CACHE_LINE);
        slots[i] = total;
        total += bytes;
    }
    return total;
}

static void plan_memory(tach_plan *plan) {
    const tach_graph *graph = plan->graph;
    memset(plan->slot_offsets, 0, graph->slot_count * sizeof *plan->slot_offsets);
    for (size_t i = 0; i < graph->tensor_count; i++) {
        const tach_graph_tensor *tensor = &graph->tensors[i];
        if (tensor->slot == TACH_ABSENT) continue;
        const size_t values = tensor->is_local ? local_stride(plan, tensor) : plan->lengths[i];
        size_t *bytes = &plan->slot_offsets[tensor->slot];
        *bytes = tach_max(*bytes, values * tach_dtype_bytes(tensor->dtype));
    }
    plan->arena_bytes = place_slots(plan->slot_offsets, graph->arena_slots);
}

/* A view of a state's new part has a base of its own, so that two parts can trade places. */
static void address_state(tach_plan *plan, size_t index, size_t value_bytes,
                          tach_operand *operand) {
    tach_state_plan *state = &plan->states[index];
    if (operand->extent.elements == 0) return;
    if (operand->extent.lowest * value_bytes >= state->kept) {
        operand->address.base = (uint32_t)(plan->graph->tensor_count + index);
        operand->address.offset -= (ptrdiff_t)state->kept;
    } else if (operand->extent.highest * value_bytes >= state->kept) {
        state->has_separate_parts = false;
    }
}

static bool make_operand(tach_plan *plan, const tach_view *view, bool is_split,
                         tach_operand *operand) {
    const tach_graph_tensor *tensor = &plan->graph->tensors[view->tensor];
    tach_extent *extent = &operand->extent;
    if (!tach_evaluate_view(view, plan->entries, plan->lengths[view->tensor], extent)) return false;
    const size_t bytes = tach_dtype_bytes(tensor->dtype);
    operand->dtype = tensor->dtype;
    operand->address = (tach_address){(uint32_t)view->tensor, (ptrdiff_t)(extent->start * bytes),
                                      is_split ? extent->strides[0] * (ptrdiff_t)bytes : 0};
    if (tensor->role == TACH_ROLE_STATE) address_state(plan, tensor->state, bytes, operand);
    if (tensor->is_local) {
        operand->address.base = TACH_LOCAL_BASE;
        operand->address.per_item = (ptrdiff_t)plan->slot_offsets[tensor->slot];
        extent->strides[0] = (ptrdiff_t)local_stride(plan, tensor);
    }
    if (is_split) {
        extent->elements /= extent->shape[0];
        extent->shape[0] = 1;
    }
    return true;
}

/* Repeated and overlapping values count once. */
static size_t bytes_of(const tach_operand *operand) {
    const tach_extent *extent = &operand->extent;
    size_t distinct = extent->elements > 0, span = 1;
    for (size_t i = 0; i < extent->rank; i++) {
        const ptrdiff_t stride = extent->strides[i];
        if (stride == 0) continue;
        distinct *= extent->shape[i];
        span += (extent->shape[i] - 1) * (size_t)(stride < 0 ? -stride : stride);
    }
    return tach_min(distinct, span) * tach_dtype_bytes(operand->dtype);
}

static bool has_negative_stride(const tach_extent *extent) {
    for (size_t i = 0; i < extent->rank; i++) {
        if (extent->strides[i] < 0) return true;
    }
    return false;
}

/* A call that fails must leave those values as they were. */
static bool touches_kept_state(const tach_plan *plan, const tach_view *view,
                               const tach_operand *operand) {
    const tach_graph_tensor *tensor = &plan->graph->tensors[view->tensor];
    return tensor->role == TACH_ROLE_STATE && operand->extent.elements > 0 &&
           operand->extent.lowest * tach_dtype_bytes(tensor->dtype) <
               plan->states[tensor->state].kept;
}

static void do_nothing(const void *arguments, const tach_frame *frame) {
    (void)arguments;
    (void)frame;
}

static tach_status plan_step(tach_plan *plan, size_t index, bool is_split, size_t items) {
    const tach_node *node = &plan->graph->nodes[index];
    tach_operand operands[TACH_MAX_NODE_VIEWS];
    tach_cost *cost = &plan->costs[index];
    *cost = (tach_cost){0};
    size_t written = 0;
    for (size_t i = 0; i < node->view_count; i++) {
        tach_operand *operand = &operands[i];
        operand->address.base = TACH_NO_BASE;
        if (!tach_is_present(&node->views[i])) continue;
        if (!make_operand(plan, &node->views[i], is_split, operand))
            return refuse_node(plan, node, "reaches outside a tensor");
        if (!node->kind->takes_negative_strides && has_negative_stride(&operand->extent))
            return refuse_node(plan, node, "cannot take a negative stride");
        if (i >= node->input_count && touches_kept_state(plan, &node->views[i], operand))
            return refuse_node(plan, node, "writes to the state before the call");
        cost->bytes += bytes_of(operand);
        if (i >= node->input_count) written += operand->extent.elements;
    }
    cost->work = cost->bytes / sizeof(float) * TACH_WORK_PER_VALUE;
    const tach_preparation given = {node, operands, plan->entries, items > 1};
    tach_step *step = &plan->steps[index];
    step->run = written > 0 ? node->kind->prepare(&given, step->arguments, cost) : do_nothing;
    return TACH_OK;
}

/* Adds up the steps' costs, and chooses how to cut the items. */
static void choose_blocks(tach_stage_plan *stage) {
    size_t packed_bytes = 0, rows = 0, bytes = 1;
    for (const tach_cost *cost = stage->costs; cost < stage->costs + stage->step_count; cost++) {
        packed_bytes += cost->packed_bytes;
        rows = tach_max(rows, cost->rows);
        bytes = tach_max(bytes, cost->bytes);
        stage->work += cost->work;
        stage->scratch_bytes = tach_max(stage->scratch_bytes, cost->scratch);
        stage->fixed_scratch_bytes = tach_max(stage->fixed_scratch_bytes, cost->fixed_scratch);
    }
    stage->fixed_work = tach_dense_work(packed_bytes, 0);
    const size_t block_rows = tach_block_rows_for(packed_bytes);
    const size_t item_bytes = tach_max(1, stage->local_bytes + stage->scratch_bytes);
    const size_t block = rows > 0 ? block_rows / rows : BLOCK_BYTES / bytes;
    stage->block = tach_max(1, tach_min(block, MOST_LOCAL_BYTES / item_bytes));
    /* A thread's rows should be enough to pay for its reading all the weights. */
    const size_t share_rows = block_rows == TACH_CACHED_BLOCK_ROWS ? TILE_ROWS : block_rows / 2;
    stage->share = rows > 0 ? tach_max(1, share_rows / rows) : stage->block;
}

static tach_status plan_stage(tach_plan *plan, size_t index) {
    const tach_stage *stage = &plan->graph->stages[index];
    const size_t first = stage->first_node;
    const int64_t items = tach_size_value(stage->items, plan->entries);
    if (items < 0) return refuse_node(plan, &plan->graph->nodes[first], "has a negative axis");
    tach_stage_plan *planned = &plan->stages[index];
    *planned = (tach_stage_plan){
        .steps = plan->steps + first,
        .step_count = items > 0 ? stage->end_node - first : 0,
        .items = (size_t)items,
        .local_bytes = place_slots(plan->slot_offsets + stage->first_slot,
                                   stage->end_slot - stage->first_slot),
        .nodes = plan->graph->nodes + first,
        .costs = plan->costs + first,
    };
    for (size_t i = 0; i < planned->step_count; i++)
        TACH_TRY(plan_step(plan, first + i, stage->is_split, planned->items));
    choose_blocks(planned);
    plan->work += planned->items * planned->work + planned->fixed_work;
    return TACH_OK;
}

tach_status tach_plan_for(tach_plan *plan, const size_t *sizes) {
    plan->work = 0;
    for (size_t i = 0; i < plan->graph->axis_count; i++) plan->sizes[i] = sizes ? sizes[i] : 1;
    TACH_TRY(evaluate(plan));
    TACH_TRY(plan_states(plan));
    plan_memory(plan);
    for (size_t i = 0; i < plan->graph->stage_count; i++) TACH_TRY(plan_stage(plan, i));
    return TACH_OK;
}
