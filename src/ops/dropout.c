#include "table.h"

ls_value *ls_graph_dropout(ls_graph *graph, ls_value *x, float drop) {
    if (!ls_graph_training(graph) || drop == 0)
        return x;
    ls_node node = {.op = {.kind = LS_OP_DROPOUT,
                           .type = x->type,
                           .dropout = {.seed = graph->options.seed,
                                       .width = ls_value_elements(x) / x->shape.size[0],
                                       .samples = (int32_t)x->shape.size[0],
                                       .stream = graph->dropouts++,
                                       .drop = drop}},
                    .in = {[LS_DROPOUT_X] = x,
                           [LS_DROPOUT_INPUT] = ls_graph_external(graph, LS_SPACE_INPUT, 0),
                           [LS_DROPOUT_IDS] = ls_graph_external(graph, LS_SPACE_IDS, 0)}};
    return ls_graph_apply(graph, node, LS_DROPOUT_Y, x->shape);
}

/* The mask is drawn again from its key, so nothing is kept for backward. */
static void gradient(ls_graph *graph, ls_node *node) {
    ls_node back = *node;
    back.in[LS_DROPOUT_X] = ls_gradient_of(graph, node->out[LS_DROPOUT_Y]);
    back.out[LS_DROPOUT_Y] = node->in[LS_DROPOUT_X];
    ls_gradient_emit(graph, &back, (ls_gradient_kernel){0});
}

const ls_operation ls_operation_dropout = {.gradient = gradient};
