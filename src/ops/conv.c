#include "table.h"

ls_window_op ls_window_over(ls_graph *graph, const ls_value *x, ls_window window) {
    const int64_t *size = x->shape.size;
    ls_window_op op = {.n = (int32_t)size[0],
                       .h = (int32_t)size[1],
                       .w = (int32_t)size[2],
                       .c = (int32_t)size[3],
                       .out_h = 1,
                       .out_w = 1,
                       .k = (int32_t)size[3],
                       .kernel = window.kernel,
                       .stride = window.stride,
                       .padding = window.padding};
    int64_t reach = 2 * (int64_t)window.padding - window.kernel;
    if (ls_min(op.h, op.w) + reach < 0) {
        ls_graph_refuse(graph, "a kernel of %d does not fit its input of %d x %d", window.kernel,
                        op.h, op.w);
    } else if (ls_max(op.h, op.w) + reach >= INT32_MAX) {
        ls_graph_refuse(graph, "a padding of %d is too large", window.padding);
    } else if (window.kernel > 0) {
        op.out_h = (int32_t)((op.h + reach) / window.stride + 1);
        op.out_w = (int32_t)((op.w + reach) / window.stride + 1);
    }
    return op;
}

ls_value *ls_graph_conv(ls_graph *graph, ls_value *x, ls_value *filter, ls_value *bias,
                        ls_window window) {
    ls_window_op op = ls_window_over(graph, x, window);
    op.k = (int32_t)filter->shape.size[0];
    op.bias = bias != NULL;
    ls_node node = {.op = {.kind = LS_OP_CONV, .type = x->type, .window = op},
                    .in = {[LS_CONV_X] = x, [LS_CONV_W] = filter, [LS_CONV_BIAS] = bias}};
    return ls_graph_apply(graph, node, LS_CONV_Y, LS_SHAPE(op.n, op.out_h, op.out_w, op.k));
}

/* Each backward kind reads one of X and W, and gives the other's gradient. */
static void emit_backward(ls_graph *graph, const ls_node *node, ls_op_kind kind, int read,
                          int written) {
    ls_node back = ls_node_like(node, kind, false);
    back.op.window.bias = false;
    back.in[LS_CONV_Y] = ls_gradient_of(graph, node->out[LS_CONV_Y]);
    back.in[read] = node->in[read];
    back.out[written] = node->in[written];
    ls_gradient_emit(graph, &back, (ls_gradient_kernel){.weights = 1U << LS_CONV_W});
}

/* Weights first, so that their bucket can leave while the data's gradient is computed. */
static void gradient(ls_graph *graph, ls_node *node) {
    ls_gradient_sum_rows(graph, node->in[LS_CONV_BIAS],
                         ls_gradient_of(graph, node->out[LS_CONV_Y]));
    emit_backward(graph, node, LS_OP_CONV_BACKWARD_WEIGHTS, LS_CONV_X, LS_CONV_W);
    emit_backward(graph, node, LS_OP_CONV_BACKWARD_DATA, LS_CONV_W, LS_CONV_X);
}

static ls_work cost(const ls_op *op) {
    const ls_window_op *w = &op->window;
    return (ls_work){" %dx%dx%dx%d to %d, %dx%d/%d",
                     {w->n, w->h, w->w, w->c, w->k, w->kernel, w->kernel, w->stride},
                     2.0 * w->n * w->out_h * w->out_w * w->k * w->c * w->kernel * w->kernel};
}

const ls_operation ls_operation_conv = {.gradient = gradient, .cost = cost};
