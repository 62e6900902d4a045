/* Copies that put a permuted view in order. */
#include "table.h"

static int64_t product(const ls_value *x, const int *dimensions, int first, int end) {
    int64_t elements = 1;
    for (int i = first; i < end; i++)
        elements *= x->shape.size[dimensions[i]];
    return elements;
}

/* The kernel swaps the last two runs of dimensions. So each dimension in turn is brought to its
 * place, together with all that lie within it. */
ls_value *ls_graph_dense(ls_graph *graph, ls_value *x) {
    if (ls_value_is_dense(x))
        return x;
    int rank = x->shape.rank;
    int order[LS_MAX_RANK] = {0}; /* as the dimensions lie in memory, outermost first */
    for (int i = 0; i < rank; i++) {
        int at = i;
        for (; at > 0 && x->stride[order[at - 1]] < x->stride[i]; at--)
            order[at] = order[at - 1];
        order[at] = i;
    }
    ls_value *y = ls_graph_permute(graph, x, order);
    if (!ls_value_is_dense(y))
        return ls_graph_refuse(graph, "no kernel copies a view that has gaps");
    for (int place = 0; place < rank; place++) {
        int at = place;
        while (order[at] != place)
            at++;
        ls_transpose_op op = {(int32_t)product(x, order, 0, place),
                              (int32_t)product(x, order, place, at),
                              (int32_t)product(x, order, at, rank)};
        ls_node node = {.op = {.kind = LS_OP_TRANSPOSE, .type = x->type, .transpose = op},
                        .in[LS_TRANSPOSE_X] = y};
        if (op.rows > 1 && op.columns > 1)
            y = ls_graph_apply(graph, node, LS_TRANSPOSE_Y,
                               LS_SHAPE(op.batch, op.columns, op.rows));
        int before[LS_MAX_RANK];
        memcpy(before, order, sizeof order);
        for (int i = place; i < rank; i++)
            order[i] = before[place + (i - place + at - place) % (rank - place)];
    }
    return ls_graph_view_as(graph, y, x->shape);
}

ls_value *ls_graph_reshape(ls_graph *graph, ls_value *x, ls_shape shape) {
    return ls_graph_view_as(graph, ls_graph_dense(graph, x), shape);
}

static void gradient(ls_graph *graph, ls_node *node) {
    ls_node back = *node;
    back.op.transpose.rows = node->op.transpose.columns;
    back.op.transpose.columns = node->op.transpose.rows;
    back.in[LS_TRANSPOSE_X] = ls_gradient_of(graph, node->out[LS_TRANSPOSE_Y]);
    back.out[LS_TRANSPOSE_Y] = node->in[LS_TRANSPOSE_X];
    ls_gradient_emit(graph, &back, (ls_gradient_kernel){0});
}

const ls_operation ls_operation_transpose = {.gradient = gradient};
