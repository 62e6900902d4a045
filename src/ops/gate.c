#include "table.h"

void ls_graph_gate(ls_graph *graph, ls_value *a, ls_value *b, ls_value *y, bool squash) {
    ls_node node = {.op = {.kind = LS_OP_GATE,
                           .type = y->type,
                           .cell = {(int32_t)ls_value_rows(y), ls_value_width(y), squash}},
                    .in = {[LS_GATE_A] = a, [LS_GATE_B] = b},
                    .out[LS_GATE_Y] = y};
    ls_graph_emit(graph, &node);
}

static void gradient(ls_graph *graph, ls_node *node) {
    ls_node back = ls_node_like(node, LS_OP_GATE_BACKWARD, true);
    back.in[LS_GATE_DY] = ls_gradient_of(graph, node->out[LS_GATE_Y]);
    back.out[LS_GATE_DA] = node->in[LS_GATE_A];
    back.out[LS_GATE_DB] = node->in[LS_GATE_B];
    ls_gradient_emit(graph, &back, (ls_gradient_kernel){.adds = true});
}

const ls_operation ls_operation_gate = {.gradient = gradient};
