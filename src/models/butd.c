/* Top-down attention (Anderson et al., 2018): one LSTM picks where to look, one what to say. */
#include "networks.h"

static void look(ls_decoder *d) {
    ls_decoder_look_at(d, ls_decoder_dense(d, "regions", d->features, d->hidden));
    d->per_image[0] = ls_decoder_linear(d, "attention_lstm.image", d->mean, 4 * d->hidden, false);
}

static ls_value *decode(ls_decoder *d, ls_value *words) {
    ls_cell looks = ls_cell_open(
        d, 0, "attention_lstm",
        ls_decoder_input(d, "attention_lstm.words", words, 4 * d->hidden, d->per_image[0]));
    ls_cell says = ls_cell_open(d, 1, "language_lstm", ls_decoder_rows(d, 4 * d->hidden));
    ls_value *query = ls_decoder_rows(d, ls_value_width(d->attention.keys));
    ls_value *context = ls_decoder_rows(d, d->hidden);
    ls_decoder_open_attention(d);
    for (ls_time t = {0}; ls_decoder_next(d, &t);) {
        ls_decoder_project(d, "attention_lstm.language", t, looks.gates, says.h_before,
                           LS_PROJECT_ONTO);
        ls_cell_step(d, &looks, t);
        ls_decoder_project(d, "attention.query", t, query, looks.h, LS_PROJECT);
        ls_decoder_attend(d, t, context, query);
        ls_decoder_project(d, "language_lstm.context", t, says.gates, context,
                           LS_PROJECT_WITH_BIAS);
        ls_decoder_project(d, "language_lstm.attention", t, says.gates, looks.h, LS_PROJECT_ONTO);
        ls_cell_step(d, &says, t);
    }
    ls_cell_close(d, &looks);
    return ls_cell_close(d, &says);
}

const ls_captioner ls_captioner_butd = {.cells = 2, .look = look, .decode = decode};
