#include "table.h"

ls_value *ls_graph_gather(ls_graph *graph, ls_value *x, ls_space index, int64_t count) {
    ls_shape shape = x->shape;
    ls_node node = {
        .op = {.kind = LS_OP_GATHER,
               .type = x->type,
               .gather = {.rows = (int32_t)count,
                          .entries = (int32_t)shape.size[0],
                          .width = (int32_t)(ls_value_elements(x) / shape.size[0])}},
        .in = {[LS_GATHER_TABLE] = x, [LS_GATHER_INDEX] = ls_graph_external(graph, index, 0)}};
    shape.size[0] = count;
    return ls_graph_apply(graph, node, LS_GATHER_Y, shape);
}

static void gradient(ls_graph *graph, ls_node *node) {
    ls_node back = ls_node_like(node, LS_OP_SCATTER, false);
    bool weight = node->in[LS_GATHER_TABLE]->storage->parameter >= 0;
    back.op.gather.weight_gradient = weight;
    back.in[LS_GATHER_INDEX] = node->in[LS_GATHER_INDEX];
    back.in[LS_GATHER_Y] = ls_gradient_of(graph, node->out[LS_GATHER_Y]);
    back.out[LS_GATHER_TABLE] = node->in[LS_GATHER_TABLE];
    ls_gradient_emit(graph, &back,
                     (ls_gradient_kernel){.weights = weight ? 1U << LS_GATHER_TABLE : 0});
}

const ls_operation ls_operation_gather = {.gradient = gradient};
