/* Kernels take dense operands, so other views are copied for them. */
#include "passes.h"

void ls_graph_lay_out(ls_graph *graph) {
    ls_nodes old = ls_graph_take(graph);
    for (int at = 0; at < old.count; at++) {
        ls_node *node = &old.items[at];
        for (int slot = 0; slot < LS_OP_ARGS; slot++) {
            if (node->out[slot] && !ls_value_is_dense(node->out[slot]))
                ls_graph_refuse(graph, "no kernel writes to a permuted view");
            if (!node->in[slot])
                continue;
            if (node->in[slot]->storage->repeats &&
                !(ls_operation_of(node->op.kind)->broadcasts >> slot & 1U))
                ls_graph_refuse(graph, "%s cannot read an expanded value",
                                ls_op_name(node->op.kind));
            node->in[slot] = ls_graph_dense(graph, node->in[slot]);
        }
        ls_graph_emit(graph, node);
    }
    graph->output = ls_graph_dense(graph, graph->output);
    free(old.items);
}
