#include "../tape.h"

/* The op writes both gradients or neither, so one that is frozen alone goes to scratch. */
static ls_ref affine_gradient(ls_graph *graph, int parameter, int32_t channels) {
    return ls_tape_trains(graph, parameter) ? ls_tape_weight_gradient(graph, parameter, NULL)
                                            : ls_tape_buffer(graph, channels, LS_F32);
}

static void backward(ls_graph *graph, const ls_node *node) {
    const ls_ref *forward = node->call.ref;
    ls_gradients gradients = graph->values[node->output.id].gradients;
    ls_call call = {.op = node->call.op,
                    .ref = {[LS_NORM_BACKWARD_X] = forward[LS_NORM_X],
                            [LS_NORM_BACKWARD_DY] = gradients.part[0],
                            [LS_NORM_BACKWARD_DY2] = gradients.part[1],
                            [LS_NORM_BACKWARD_GAMMA] = forward[LS_NORM_GAMMA],
                            [LS_NORM_BACKWARD_SAVED] = forward[LS_NORM_SAVED],
                            [LS_NORM_BACKWARD_MASK] = forward[LS_NORM_MASK]}};
    call.op.kind = LS_OP_NORM_BACKWARD;
    int64_t elements = ls_shape_elements(node->output.shape);
    if (ls_tape_wants(graph, node->inputs[0]))
        call.ref[LS_NORM_BACKWARD_DX] = ls_tape_buffer(graph, elements, call.op.type);
    if (ls_tape_wants(graph, node->inputs[1]))
        call.ref[LS_NORM_BACKWARD_DZ] = ls_tape_buffer(graph, elements, call.op.type);
    if (ls_tape_trains(graph, node->weight) || ls_tape_trains(graph, node->bias)) {
        call.ref[LS_NORM_BACKWARD_DGAMMA] =
            affine_gradient(graph, node->weight, call.op.norm.channels);
        call.ref[LS_NORM_BACKWARD_DBETA] =
            affine_gradient(graph, node->bias, call.op.norm.channels);
    }
    ls_tape_emit(graph, &call);
    ls_tape_give(graph, node->inputs[0], call.ref[LS_NORM_BACKWARD_DX]);
    ls_tape_give(graph, node->inputs[1], call.ref[LS_NORM_BACKWARD_DZ]);
}

/* Declares the layer's tensors, and returns the byte offset of its statistics. */
static size_t declare(ls_graph *graph, ls_node *node, ls_name name, int32_t channels) {
    ls_parameter like = {.tensor = {.rank = 1, .shape = {channels}}, .spread = 1};
    node->weight = ls_tape_parameter(graph, name.text, "weight", like);
    like.spread = 0;
    node->bias = ls_tape_parameter(graph, name.text, "bias", like);
    ls_norm_layer layer = {.name = name.text, .teacher = graph->teacher, .channels = channels};
    int index =
        graph->failed ? -1 : ls_parameters_declare_norm(graph->parameters, &layer, &graph->error);
    graph->failed = index < 0;
    return graph->failed ? 0 : (size_t)graph->parameters->norms[index].offset * sizeof(float);
}

ls_value ls_graph_norm(ls_graph *graph, const char *name, ls_value x, ls_value residual,
                       bool relu) {
    ls_node node = ls_tape_node(graph, LS_OP_NORM, x);
    node.backward = backward;
    node.inputs[1] = residual;
    int32_t channels = x.shape.c;
    size_t offset = declare(graph, &node, ls_graph_name(graph, "", name), channels);
    if (graph->failed)
        return (ls_value){0};

    int64_t rows = ls_shape_elements(x.shape) / channels;
    bool frozen = !ls_tape_trains(graph, node.weight) && !ls_tape_trains(graph, node.bias);
    int64_t group =
        ls_min(graph->options.norm_batch ? graph->options.norm_batch : x.shape.n, x.shape.n);
    int64_t group_rows = rows / x.shape.n * group;
    bool batch = ls_tape_training(graph) && group_rows > 1 &&
                 (!frozen || graph->options.frozen_norms_use_batch);
    node.call.op.norm = (ls_norm_op){.rows = rows,
                                     .group_rows = batch ? group_rows : 0,
                                     .channels = channels,
                                     .samples = x.shape.n,
                                     .eps = 1e-5F,
                                     .batch_statistics = batch,
                                     .relu = relu};
    ls_ref *ref = node.call.ref;
    ref[LS_NORM_X] = ls_tape_ref(graph, x);
    ref[LS_NORM_RESIDUAL] = ls_tape_ref(graph, residual);
    ref[LS_NORM_GAMMA] = ls_tape_weights(graph, node.weight, LS_SPACE_WEIGHTS);
    ref[LS_NORM_BETA] = ls_tape_weights(graph, node.bias, LS_SPACE_WEIGHTS);
    ref[LS_NORM_RUNNING] = (ls_ref){.space = LS_SPACE_RUNNING, .offset = offset};
    if (batch)
        ref[LS_NORM_STATISTICS] = (ls_ref){.space = LS_SPACE_STATISTICS, .offset = offset};
    if (ls_tape_needs_backward(graph, &node)) {
        ref[LS_NORM_SAVED] =
            ls_tape_buffer(graph, 2 * ls_norm_groups(&node.call.op.norm) * channels, LS_F32);
        if (relu)
            ref[LS_NORM_MASK] = ls_tape_buffer(graph, rows * ls_divide_up(channels, 8), LS_U8);
    }
    return ls_tape_apply(graph, &node, x.shape, LS_NORM_Y);
}
