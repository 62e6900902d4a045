#include "table.h"

ls_value *ls_graph_images(ls_graph *graph, ls_sample_shape data, int32_t channels) {
    if (channels != data.channels && (channels != 3 || data.channels != 1))
        return ls_graph_refuse(graph, "in_channels is %d, but the images have %d", channels,
                               data.channels);
    ls_value *y =
        ls_graph_value(graph, graph->options.type,
                       LS_SHAPE(graph->options.samples, data.height, data.width, channels));
    size_t affine = channels == data.channels ? LS_AFFINE_OWN : 0;
    ls_node node = {.op = {.kind = LS_OP_INPUT,
                           .type = y->type,
                           .input = {.pixels = ls_value_rows(y),
                                     .source_channels = data.channels,
                                     .channels = channels,
                                     .source = data.type}},
                    .in = {[LS_INPUT_X] = ls_graph_external(graph, LS_SPACE_IMAGES, 0),
                           [LS_INPUT_AFFINE] = ls_graph_external(graph, LS_SPACE_AFFINE, affine)},
                    .out[LS_INPUT_Y] = y};
    ls_graph_emit(graph, &node);
    return y;
}

const ls_operation ls_operation_input = {0};
