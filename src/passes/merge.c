/* Each time step of a recurrence adds the product of a few rows to a weight's gradient. Where those
 * rows adjoin, the last of the nodes does the work of all, as one large product. */
#include "passes.h"

/* Of dense values. */
static int64_t end_of(const ls_value *x) {
    return x->offset + ls_value_elements(x);
}

static bool overlap(const ls_value *a, const ls_value *b) {
    return b && a->storage == b->storage && a->offset < end_of(b) && b->offset < end_of(a);
}

/* Whether any node between the two writes to x. */
static bool changes(const ls_node *earlier, const ls_node *node, const ls_value *x) {
    while (++earlier < node)
        for (int slot = 0; slot < LS_OP_ARGS; slot++)
            if (overlap(x, earlier->out[slot]))
                return true;
    return false;
}

static bool merge(ls_graph *graph, const ls_node *earlier, ls_node *node) {
    const ls_operation *operation = ls_operation_of(node->op.kind);
    ls_node both = *node;
    if (earlier->op.kind != node->op.kind || !operation->merge ||
        !operation->merge(&both.op, &earlier->op))
        return false;
    for (int slot = 0; slot < LS_OP_ARGS; slot++) {
        const ls_value *sum = node->out[slot];
        const ls_value *rows = node->in[slot];
        const ls_value *more = earlier->in[slot];
        if (sum) {
            if (!rows || !ls_value_is_whole(sum) || !ls_value_is_whole(earlier->out[slot]))
                return false;
            both.in[slot] = earlier->in[slot];
        } else if (rows) {
            if (rows->storage != more->storage || end_of(rows) != more->offset ||
                changes(earlier, node, more))
                return false;
            int32_t width = ls_value_width(rows);
            both.in[slot] = ls_graph_view_as(
                graph, rows, LS_SHAPE((end_of(more) - rows->offset) / width, width));
        }
    }
    *node = both;
    return true;
}

void ls_graph_merge(ls_graph *graph) {
    /* For each parameter, the latest node that wrote its gradient, counted from 1. */
    int *writers = ls_graph_alloc(graph, (size_t)graph->parameters->count, sizeof *writers);
    bool *merged = ls_graph_alloc(graph, (size_t)graph->nodes.count, sizeof *merged);
    ls_node *nodes = graph->nodes.items;
    for (int at = 0; writers && merged && at < graph->nodes.count; at++) {
        for (int slot = 0; slot < LS_OP_ARGS; slot++) {
            const ls_value *sum = nodes[at].out[slot];
            if (!sum || sum->storage->home.space != LS_SPACE_GRADS)
                continue;
            int *writer = &writers[sum->storage->parameter];
            if (*writer > 0)
                merged[*writer - 1] = merge(graph, &nodes[*writer - 1], &nodes[at]);
            *writer = at + 1;
        }
    }
    int kept = 0;
    for (int at = 0; merged && at < graph->nodes.count; at++)
        if (!merged[at])
            nodes[kept++] = nodes[at];
    graph->nodes.count = kept;
    free(writers);
    free(merged);
}
