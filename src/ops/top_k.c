#include "table.h"

void ls_graph_top_k(ls_graph *graph, ls_value *logits, int32_t k) {
    ls_top_k_op op = {(int32_t)ls_value_rows(logits), ls_value_width(logits), k};
    ls_node node = {.op = {.kind = LS_OP_TOP_K, .type = logits->type, .top_k = op},
                    .in[LS_TOP_K_LOGITS] = logits,
                    .out[LS_TOP_K_BEST] =
                        ls_graph_value(graph, LS_U8, LS_SHAPE(op.rows, k, sizeof(ls_candidate)))};
    ls_graph_emit(graph, &node);
}

const ls_operation ls_operation_top_k = {0};
