#include "table.h"

/* Returns the byte offset of the layer's statistics. */
static size_t declare(ls_graph *graph, const char *name, int32_t channels) {
    ls_norm_layer layer = {.name = (char *)name, .teacher = graph->teacher, .channels = channels};
    int index =
        graph->failed ? -1 : ls_parameters_declare_norm(graph->parameters, &layer, &graph->error);
    graph->failed = index < 0;
    return graph->failed ? 0 : (size_t)graph->parameters->norms[index].offset * sizeof(float);
}

ls_value *ls_graph_norm(ls_graph *graph, const char *name, ls_value *x, ls_value *gamma,
                        ls_value *beta) {
    const ls_graph_options *options = &graph->options;
    size_t offset = declare(graph, name, ls_value_width(x));
    int64_t samples = x->shape.size[0];
    int64_t group = ls_min(options->norm_batch ? options->norm_batch : samples, samples);
    int64_t group_rows = ls_value_rows(x) / samples * group;
    bool trains = ls_gradient_wanted(gamma) || ls_gradient_wanted(beta);
    bool batch =
        ls_graph_training(graph) && group_rows > 1 && (trains || options->frozen_norms_use_batch);
    ls_node node = {.op = {.kind = LS_OP_NORM,
                           .type = x->type,
                           .norm = {.rows = ls_value_rows(x),
                                    .group_rows = batch ? group_rows : 0,
                                    .channels = ls_value_width(x),
                                    .samples = (int32_t)samples,
                                    .eps = 1e-5F,
                                    .batch_statistics = batch}},
                    .in = {[LS_NORM_X] = x,
                           [LS_NORM_GAMMA] = gamma,
                           [LS_NORM_BETA] = beta,
                           [LS_NORM_RUNNING] = ls_graph_external(graph, LS_SPACE_RUNNING, offset)}};
    if (batch)
        node.out[LS_NORM_STATISTICS] = ls_graph_external(graph, LS_SPACE_STATISTICS, offset);
    return ls_graph_apply(graph, node, LS_NORM_Y, x->shape);
}

static void gradient(ls_graph *graph, ls_node *node) {
    const ls_norm_op *op = &node->op.norm;
    ls_value **in = node->in;
    ls_value **out = node->out;
    out[LS_NORM_SAVED] =
        ls_graph_value(graph, LS_F32, LS_SHAPE(ls_norm_groups(op), 2, op->channels));
    if (op->relu)
        out[LS_NORM_MASK] =
            ls_graph_value(graph, LS_U8, LS_SHAPE(op->rows, ls_divide_up(op->channels, 8)));
    /* The kernel writes both of these gradients, or neither. */
    bool trains = ls_gradient_wanted(in[LS_NORM_GAMMA]) || ls_gradient_wanted(in[LS_NORM_BETA]);
    ls_node back = {.op = {.kind = LS_OP_NORM_BACKWARD, .type = node->op.type, .norm = *op},
                    .in = {[LS_NORM_BACKWARD_X] = in[LS_NORM_X],
                           [LS_NORM_BACKWARD_DY] = ls_gradient_of(graph, out[LS_NORM_Y]),
                           [LS_NORM_BACKWARD_GAMMA] = in[LS_NORM_GAMMA],
                           [LS_NORM_BACKWARD_SAVED] = out[LS_NORM_SAVED],
                           [LS_NORM_BACKWARD_MASK] = out[LS_NORM_MASK]},
                    .out = {[LS_NORM_BACKWARD_DX] = ls_gradient_wanted(in[LS_NORM_X]),
                            [LS_NORM_BACKWARD_DZ] = ls_gradient_wanted(in[LS_NORM_RESIDUAL]),
                            [LS_NORM_BACKWARD_DGAMMA] = trains ? in[LS_NORM_GAMMA] : NULL,
                            [LS_NORM_BACKWARD_DBETA] = trains ? in[LS_NORM_BETA] : NULL}};
    uint32_t weights = 1U << LS_NORM_BACKWARD_DGAMMA | 1U << LS_NORM_BACKWARD_DBETA;
    ls_gradient_emit(graph, &back, (ls_gradient_kernel){.weights = weights});
}

static ls_function function(const ls_op *op) {
    return op->norm.relu ? LS_FUNCTION_RELU : LS_IDENTITY;
}

static int again(ls_node *node) {
    node->op.kind = LS_OP_NORM_AGAIN;
    node->in[LS_NORM_RUNNING] = NULL;
    node->in[LS_NORM_SAVED] = node->out[LS_NORM_SAVED];
    return node->in[LS_NORM_SAVED] ? LS_NORM_Y : -1;
}

const ls_operation ls_operation_norm = {
    .gradient = gradient,
    .function = function,
    .again = again,
    .overlaps = {{LS_OP_NORM, LS_NORM_Y, LS_NORM_RESIDUAL},
                 {LS_OP_NORM, LS_NORM_Y, LS_NORM_X},
                 {LS_OP_NORM_AGAIN, LS_NORM_Y, LS_NORM_RESIDUAL},
                 {LS_OP_NORM_BACKWARD, LS_NORM_BACKWARD_DZ, LS_NORM_BACKWARD_DY},
                 {LS_OP_NORM_BACKWARD, LS_NORM_BACKWARD_DX, LS_NORM_BACKWARD_DY},
                 {LS_OP_NORM_BACKWARD, LS_NORM_BACKWARD_DX, LS_NORM_BACKWARD_X}},
};
