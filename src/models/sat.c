/* Show, Attend and Tell (Xu et al., 2015), with soft attention. */
#include "networks.h"

static void look(ls_decoder *d) {
    if (ls_value_width(d->features) % 8 != 0)
        ls_graph_refuse(d->graph, "sat needs features whose width is a multiple of 8, not %d",
                        ls_value_width(d->features));
    ls_decoder_look_at(d, d->features);
}

static ls_value *decode(ls_decoder *d, ls_value *words) {
    int32_t width = ls_value_width(d->features);
    ls_cell lstm =
        ls_cell_open(d, 0, "lstm", ls_decoder_input(d, "lstm.words", words, 4 * d->hidden, NULL));
    ls_value *query = ls_decoder_rows(d, ls_value_width(d->attention.keys));
    ls_value *seen = ls_decoder_rows(d, width);
    ls_value *gate = ls_decoder_rows(d, width);
    ls_value *context = ls_decoder_rows(d, width);
    ls_decoder_open_attention(d);
    for (ls_time t = {0}; ls_decoder_next(d, &t);) {
        ls_decoder_project(d, "attention.query", t, query, lstm.h_before, LS_PROJECT);
        ls_decoder_attend(d, t, seen, query);
        ls_decoder_project(d, "gate", t, gate, lstm.h_before, LS_PROJECT_WITH_BIAS);
        ls_graph_gate(d->graph, ls_at(d, gate, t), ls_at(d, seen, t), ls_at(d, context, t), false);
        ls_decoder_project(d, "lstm.context", t, lstm.gates, context, LS_PROJECT_ONTO);
        ls_cell_step(d, &lstm, t);
    }
    ls_value *z = ls_decoder_linear(d, "context", context, d->hidden, false);
    return ls_graph_add(d->graph, ls_cell_close(d, &lstm), z);
}

const ls_captioner ls_captioner_sat = {.cells = 1, .look = look, .decode = decode};
