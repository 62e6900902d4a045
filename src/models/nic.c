/* Show and Tell (Vinyals et al., 2015): the image sets the first state, and is not seen again. */
#include "networks.h"

static ls_value *decode(ls_decoder *d, ls_value *words) {
    ls_cell lstm =
        ls_cell_open(d, 0, "lstm", ls_decoder_input(d, "lstm.words", words, 4 * d->hidden, NULL));
    for (ls_time t = {0}; ls_decoder_next(d, &t);)
        ls_cell_step(d, &lstm, t);
    return ls_cell_close(d, &lstm);
}

const ls_captioner ls_captioner_nic = {.cells = 1, .decode = decode};
