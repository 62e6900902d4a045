#include "table.h"

void ls_graph_lstm(ls_graph *graph, ls_value *gates, ls_value *before, ls_value *c, ls_value *h) {
    ls_node node = {.op = {.kind = LS_OP_LSTM,
                           .type = h->type,
                           .cell = {.rows = (int32_t)ls_value_rows(h), .width = ls_value_width(h)}},
                    .in = {[LS_LSTM_GATES] = gates, [LS_LSTM_BEFORE] = before},
                    .out = {[LS_LSTM_C] = c, [LS_LSTM_H] = h}};
    ls_graph_emit(graph, &node);
}

static void gradient(ls_graph *graph, ls_node *node) {
    ls_node back = ls_node_like(node, LS_OP_LSTM_BACKWARD, true);
    back.in[LS_LSTM_DC] = ls_gradient_of(graph, node->out[LS_LSTM_C]);
    back.in[LS_LSTM_DH] = ls_gradient_of(graph, node->out[LS_LSTM_H]);
    back.out[LS_LSTM_DGATES] = node->in[LS_LSTM_GATES];
    back.out[LS_LSTM_DBEFORE] = node->in[LS_LSTM_BEFORE];
    ls_gradient_emit(graph, &back, (ls_gradient_kernel){.adds = true});
}

const ls_operation ls_operation_lstm = {.gradient = gradient};
