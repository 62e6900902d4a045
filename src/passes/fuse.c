/* Makes one node of two neighbours, where a kernel does the work of both and only the second reads
 * what the first gives. That saves a pass over memory, and a rounding. */
#include "passes.h"

/* Each returns whether it has made `first` do both. The second reads the first's result in `slot`.
 */
typedef bool fusion(ls_node *first, const ls_node *second, int slot);

static bool is_sum(const ls_node *node) {
    return node->op.kind == LS_OP_ADD && node->in[LS_POINTWISE_B] &&
           node->op.pointwise.function == LS_IDENTITY;
}

static ls_function function_alone(const ls_node *node) {
    bool alone = node->op.kind == LS_OP_ADD && !node->in[LS_POINTWISE_B];
    return alone ? node->op.pointwise.function : LS_IDENTITY;
}

static bool norm_and_sum(ls_node *first, const ls_node *second, int slot) {
    if (!is_sum(second) || first->in[LS_NORM_RESIDUAL] || first->op.norm.relu)
        return false;
    first->in[LS_NORM_RESIDUAL] =
        second->in[slot == LS_POINTWISE_A ? LS_POINTWISE_B : LS_POINTWISE_A];
    first->out[LS_NORM_Y] = second->out[LS_POINTWISE_Y];
    return true;
}

static bool norm_and_relu(ls_node *first, const ls_node *second, int slot) {
    (void)slot;
    if (function_alone(second) != LS_FUNCTION_RELU)
        return false;
    first->op.norm.relu = true;
    first->out[LS_NORM_Y] = second->out[LS_POINTWISE_Y];
    return true;
}

static bool sum_and_function(ls_node *first, const ls_node *second, int slot) {
    (void)slot;
    ls_function function = function_alone(second);
    if (!is_sum(first) || function == LS_IDENTITY || ls_function_keeps_input(function))
        return false;
    first->op.pointwise.function = function;
    first->out[LS_POINTWISE_Y] = second->out[LS_POINTWISE_Y];
    return true;
}

static bool sum_and_norm_backward(ls_node *first, const ls_node *second, int slot) {
    if (!is_sum(first) || second->op.kind != LS_OP_NORM_BACKWARD || slot != LS_NORM_BACKWARD_DY)
        return false;
    ls_node both = *second;
    both.in[LS_NORM_BACKWARD_DY] = first->in[LS_POINTWISE_A];
    both.in[LS_NORM_BACKWARD_DY2] = first->in[LS_POINTWISE_B];
    *first = both;
    return true;
}

static const struct {
    ls_op_kind first;
    int result;
    fusion *apply;
} fusions[] = {
    {LS_OP_NORM, LS_NORM_Y, norm_and_sum},
    {LS_OP_NORM, LS_NORM_Y, norm_and_relu},
    {LS_OP_ADD, LS_POINTWISE_Y, sum_and_function},
    {LS_OP_ADD, LS_POINTWISE_Y, sum_and_norm_backward},
};

/* Where `node` reads all of a result that nothing else touches, or -1. */
static int sole_use(const ls_node *node, const ls_value *result) {
    if (result->storage->reads != 1 || result->storage->writes != 1)
        return -1;
    for (int slot = 0; slot < LS_OP_ARGS; slot++)
        if (node->in[slot] && node->in[slot]->storage == result->storage)
            return ls_value_is_whole(node->in[slot]) ? slot : -1;
    return -1;
}

static bool fuse(ls_node *first, const ls_node *second) {
    for (size_t i = 0; i < LS_COUNT(fusions); i++) {
        if (first->op.kind != fusions[i].first)
            continue;
        int slot = sole_use(second, first->out[fusions[i].result]);
        if (slot >= 0 && fusions[i].apply(first, second, slot))
            return true;
    }
    return false;
}

void ls_graph_fuse(ls_graph *graph) {
    ls_graph_survey(graph);
    ls_node *nodes = graph->nodes.items;
    int kept = 0;
    for (int at = 0; at < graph->nodes.count; at++)
        if (kept == 0 || !fuse(&nodes[kept - 1], &nodes[at]))
            nodes[kept++] = nodes[at];
    graph->nodes.count = kept;
}
