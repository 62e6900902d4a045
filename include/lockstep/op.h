/* The operations that every back end provides. An ls_op is plain data: a kind, its sizes and
 * flags, and an array of device pointers whose slots are named below. tests/ops holds a
 * double-precision reference for each.
 *
 * - Activations are dense and channels-last, in the op's `type` (T). Sums are taken in fp32 or
 *   better, and a result is rounded once, when it is stored.
 * - Every pointer is 16-byte aligned. A slot marked "optional" may be NULL. Outputs overlap nothing
 *   unless the op says so, and their old contents are never read unless it says so.
 * - NaN passes through ReLU and max pooling, so that the step's finite check sees it.
 * - A weight gradient (W) is stored as fp32. When T is fp16 it is first rounded to fp16, overflow
 *   included, as cuDNN must; when T is bf16 a back end may round it to bf16.
 * - The same op on the same inputs, device and thread count gives the same bits. Only a GPU
 *   convolution may break this, and only when the device was not opened as deterministic. */
#ifndef LOCKSTEP_OP_H
#define LOCKSTEP_OP_H

#include "lockstep/functions.h"
#include "lockstep/update.h"

/* The one table: ROW(kind, name, operation). The last is the file of src/ops that puts the kind in
 * graphs, or `step` for those that the step launches by itself. */
#define LS_OPS(ROW)                                                 \
    ROW(LS_OP_INPUT, "input", input)                                \
    ROW(LS_OP_CONV, "conv", conv)                                   \
    ROW(LS_OP_CONV_BACKWARD_DATA, "conv_backward_data", conv)       \
    ROW(LS_OP_CONV_BACKWARD_WEIGHTS, "conv_backward_weights", conv) \
    ROW(LS_OP_MATMUL, "matmul", linear)                             \
    ROW(LS_OP_COLUMN_SUM, "column_sum", expand)                     \
    ROW(LS_OP_NORM, "norm", norm)                                   \
    ROW(LS_OP_NORM_AGAIN, "norm_again", norm)                       \
    ROW(LS_OP_NORM_BACKWARD, "norm_backward", norm)                 \
    ROW(LS_OP_ADD, "add", add)                                      \
    ROW(LS_OP_FUNCTION_BACKWARD, "function_backward", add)          \
    ROW(LS_OP_DROPOUT, "dropout", dropout)                          \
    ROW(LS_OP_TRANSPOSE, "transpose", transpose)                    \
    ROW(LS_OP_MAX_POOL, "max_pool", pool)                           \
    ROW(LS_OP_MAX_POOL_BACKWARD, "max_pool_backward", pool)         \
    ROW(LS_OP_AVG_POOL, "avg_pool", pool)                           \
    ROW(LS_OP_AVG_POOL_BACKWARD, "avg_pool_backward", pool)         \
    ROW(LS_OP_GATHER, "gather", gather)                             \
    ROW(LS_OP_SCATTER, "scatter", gather)                           \
    ROW(LS_OP_LSTM, "lstm", lstm)                                   \
    ROW(LS_OP_LSTM_BACKWARD, "lstm_backward", lstm)                 \
    ROW(LS_OP_GATE, "gate", gate)                                   \
    ROW(LS_OP_GATE_BACKWARD, "gate_backward", gate)                 \
    ROW(LS_OP_ATTEND, "attend", attend)                             \
    ROW(LS_OP_ATTEND_BACKWARD, "attend_backward", attend)           \
    ROW(LS_OP_LOSS, "loss", loss)                                   \
    ROW(LS_OP_COVERAGE, "coverage", coverage)                       \
    ROW(LS_OP_TOP_K, "top_k", top_k)                                \
    ROW(LS_OP_PACK, "pack", step)                                   \
    ROW(LS_OP_UNPACK, "unpack", step)                               \
    ROW(LS_OP_MEASURE, "measure", step)                             \
    ROW(LS_OP_DECIDE, "decide", step)                               \
    ROW(LS_OP_UPDATE, "update", step)                               \
    ROW(LS_OP_TRACK, "track", step)

#define LS_OP_KIND(kind, ...) kind,
typedef enum ls_op_kind { LS_OPS(LS_OP_KIND) LS_OP_KINDS } ls_op_kind;

enum { LS_OP_ARGS = 17 };

/* INPUT: Y[p][c] = X[p][c] * AFFINE[c] + AFFINE[channels + c]. X is u8 or fp32, AFFINE is fp32.
 * If source_channels is 1, that channel is read for every c. */
enum { LS_INPUT_X, LS_INPUT_AFFINE, LS_INPUT_Y };
typedef struct ls_input_op {
    int64_t pixels;
    int32_t source_channels, channels;
    ls_dtype source;
} ls_input_op;

/* A square window that slides over X[n][h][w][c] and gives Y[n][out_h][out_w][k], where
 * out = (in + 2 * padding - kernel) / stride + 1. */
typedef struct ls_window_op {
    int32_t n, h, w, c;
    int32_t out_h, out_w, k;
    int32_t kernel, stride, padding;
    bool bias; /* CONV only */
} ls_window_op;

/* CONV reads X, W[k][kernel][kernel][c] (T) and, with `bias`, BIAS[k] (fp32), and writes Y. The
 * bias may be added to a sum that was already rounded to T.
 * CONV_BACKWARD_DATA reads Y (the gradient) and W, and writes X.
 * CONV_BACKWARD_WEIGHTS reads X and Y (the gradient), and writes W, a weight gradient.
 * Any channel count is allowed: a back end that needs padded channels pads in its workspace. */
enum { LS_CONV_X, LS_CONV_W, LS_CONV_BIAS, LS_CONV_Y };

/* Pooling takes a window with k = c and padding of at most half the kernel.
 * MAX_POOL writes Y and, optionally, INDEX (u8, shaped as Y): row * kernel + column, within the
 * window, of the first maximum or the last NaN. The kernel is at most 16.
 * AVG_POOL divides by kernel squared, padding included. Kernel 0 means the whole map, as 1 x 1;
 * with COUNTS (optional, i32 [n], forward only) it is the mean of each map's first COUNTS pixels.
 * The backward ops read Y (the gradient) and, for the maximum, INDEX, and write X. */
enum { LS_POOL_X, LS_POOL_Y, LS_POOL_INDEX, LS_POOL_COUNTS };

/* MATMUL: C[m][n] = A[m][k] B[k][n], row-major. A transposed operand is stored as [k][m] or [n][k].
 * A and B are T. C is T, plus BIAS[n] (fp32, which may be rounded to T first) with `bias`; or C is
 * a weight gradient. With `accumulate` the product is added to C, as a weight that is used more
 * than once needs; a weight gradient's rounding applies to the product alone. */
enum { LS_MATMUL_A, LS_MATMUL_B, LS_MATMUL_BIAS, LS_MATMUL_C };
typedef struct ls_matmul_op {
    int32_t m, n, k;
    bool transpose_a, transpose_b;
    bool bias, weight_gradient, accumulate;
} ls_matmul_op;

/* COLUMN_SUM: Y[c], a weight gradient, is the sum of X's column c; added with `accumulate`. */
enum { LS_COLUMN_SUM_X, LS_COLUMN_SUM_Y };
typedef struct ls_column_sum_op {
    int64_t rows;
    int32_t columns;
    bool accumulate;
} ls_column_sum_op;

/* NORM: Y = relu((X - mean) * invstd * GAMMA + BETA + RESIDUAL) over [rows][channels], with
 * invstd = 1 / sqrt(variance + eps). RESIDUAL is optional and ReLU follows `relu`. GAMMA, BETA,
 * RUNNING, SAVED and STATISTICS are fp32.
 * With `batch_statistics`, the rows are cut into groups as ls_norm_group_at says. Each takes mean
 * and biased variance from its own rows of X, accurately even when the mean is far from zero, and
 * STATISTICS is written with the sums over them that ls_norm_entry describes. Otherwise, and for a
 * last group of one row, they come from RUNNING (C means, then C variances), which stays as it is.
 * Optional outputs, for backward: SAVED (for each group, C means and then C invstds) and, with
 * `relu`, MASK: u8 [rows][(channels + 7) / 8], where bit c % 8 is clear if ReLU's fp32 input was
 * <= 0. Spare bits are unspecified. Y may be X or RESIDUAL.
 * NORM_AGAIN reads SAVED in place of any statistics, and writes Y alone, with the bits that the
 * NORM that wrote SAVED gave it. */
enum {
    LS_NORM_X,
    LS_NORM_RESIDUAL,
    LS_NORM_GAMMA,
    LS_NORM_BETA,
    LS_NORM_RUNNING,
    LS_NORM_Y,
    LS_NORM_SAVED,
    LS_NORM_MASK,
    LS_NORM_STATISTICS,
};

/* NORM_BACKWARD: dz = DY + DY2 (optional), zeroed with `relu` where MASK is clear. Optional
 * outputs: DZ (the residual's gradient; if given, dz may be taken as rounded to T), DX, and the
 * pair DGAMMA and DBETA (fp32, never rounded). In a group without `batch_statistics`, DX = dz *
 * GAMMA * invstd. DZ may be DY, and DX may be X or else, without DZ, DY. */
enum {
    LS_NORM_BACKWARD_X,
    LS_NORM_BACKWARD_DY,
    LS_NORM_BACKWARD_DY2,
    LS_NORM_BACKWARD_GAMMA,
    LS_NORM_BACKWARD_SAVED,
    LS_NORM_BACKWARD_MASK,
    LS_NORM_BACKWARD_DX,
    LS_NORM_BACKWARD_DZ,
    LS_NORM_BACKWARD_DGAMMA,
    LS_NORM_BACKWARD_DBETA,
};
typedef struct ls_norm_op {
    int64_t rows;
    int64_t group_rows; /* of a whole number of samples, and above 1; 0 stands for `rows` */
    int32_t channels;
    int32_t samples; /* each has as many rows; they are the weights of the groups' statistics */
    float eps;
    bool batch_statistics, relu;
} ls_norm_op;

typedef struct ls_norm_group {
    int64_t first, rows;
    bool batch_statistics;
} ls_norm_group;

/* Of all groups but the last, which may be shorter. */
LS_INLINE int64_t ls_norm_group_rows(const ls_norm_op *op) {
    return op->batch_statistics && op->group_rows ? ls_min(op->group_rows, op->rows) : op->rows;
}

LS_INLINE int64_t ls_norm_groups(const ls_norm_op *op) {
    return ls_divide_up(op->rows, ls_norm_group_rows(op));
}

LS_INLINE ls_norm_group ls_norm_group_at(const ls_norm_op *op, int64_t index) {
    ls_norm_group group;
    group.first = index * ls_norm_group_rows(op);
    group.rows = ls_min(ls_norm_group_rows(op), op->rows - group.first);
    group.batch_statistics = op->batch_statistics && group.rows > 1;
    return group;
}

/* The samples in a group of so many rows. */
LS_INLINE double ls_norm_weight(const ls_norm_op *op, int64_t rows) {
    return (double)op->samples * (double)rows / (double)op->rows;
}

/* ADD: Y = function(A + B), where B is optional. Without A and B, Y = 0.
 * FUNCTION_BACKWARD: Y is the function's gradient, with A as `dy` and B as `v` (functions.h).
 * In both, Y may be A. */
enum { LS_POINTWISE_A, LS_POINTWISE_B, LS_POINTWISE_Y };
typedef struct ls_pointwise_op {
    int64_t count;
    ls_function function;
} ls_pointwise_op;

/* DROPOUT, forward and backward alike: Y = X * (kept ? 1 / (1 - drop) : 0) over [samples][width].
 * Row r's mask is ls_random_keep_bits for LS_RANDOM_DROPOUT, with the epoch of INPUT (an
 * ls_step_input) and the sample IDS[r] (u32). `drop` is below 1. */
enum { LS_DROPOUT_X, LS_DROPOUT_INPUT, LS_DROPOUT_IDS, LS_DROPOUT_Y };
typedef struct ls_dropout_op {
    uint64_t seed;
    int64_t width;
    int32_t samples;
    uint32_t stream;
    float drop;
} ls_dropout_op;

/* TRANSPOSE: Y[b][column][row] = X[b][row][column]. */
enum { LS_TRANSPOSE_X, LS_TRANSPOSE_Y };
typedef struct ls_transpose_op {
    int32_t batch, rows, columns;
} ls_transpose_op;

/* GATHER: Y[r] = TABLE[INDEX[r]] for each of `rows` rows of `width`; INDEX is i32, below `entries`.
 * SCATTER is its backward: each row of TABLE becomes the sum of the rows of Y that INDEX sends to
 * it, or zero. That TABLE is T, or a weight gradient. `width` is a multiple of 8. */
enum { LS_GATHER_TABLE, LS_GATHER_INDEX, LS_GATHER_Y };
typedef struct ls_gather_op {
    int32_t rows, entries, width;
    bool weight_gradient;
} ls_gather_op;

/* The ops of a recurrent decoder. Their widths are multiples of 8. A value there feeds many time
 * steps, so a backward op adds to every gradient (D...) that it gives, unless it says otherwise. */

/* LSTM: GATES[rows][4][width] holds i, f, g and o before their activations, in PyTorch's order.
 * C = sigmoid(f) * BEFORE + sigmoid(i) * tanh(g), and H = sigmoid(o) * tanh(C), with C as stored.
 * LSTM_BACKWARD reads GATES, BEFORE, C, DH and DC, and adds to DGATES and DBEFORE. */
enum {
    LS_LSTM_GATES,
    LS_LSTM_BEFORE,
    LS_LSTM_C,
    LS_LSTM_H,
    LS_LSTM_DGATES,
    LS_LSTM_DBEFORE,
    LS_LSTM_DC,
    LS_LSTM_DH,
};

/* GATE: Y = sigmoid(A) * B, or times tanh(B) with `squash`, over [rows][width].
 * GATE_BACKWARD reads A, B and DY, and adds to DA and DB. */
enum { LS_GATE_A, LS_GATE_B, LS_GATE_Y, LS_GATE_DA, LS_GATE_DB, LS_GATE_DY };
typedef struct ls_cell_op {
    int32_t rows, width;
    bool squash;
} ls_cell_op;

/* ATTEND: additive attention of each row r over the regions of image m = r / repeat.
 *   score[k] = sum over a of W[a] * tanh(KEYS[m][k][a] + QUERY[r][a]);  ALPHA[r] = softmax(score)
 *   Z[r] = sum over k of ALPHA[r][k] * VALUES[m][k]
 * KEYS is [images][regions][key_width], VALUES [images][regions][value_width], and W is fp32. With
 * COUNTS (optional, i32 [images], at least 1) only an image's first COUNTS regions take part. With
 * OWN_KEY[rows][key_width] and OWN_VALUE[rows][value_width] (optional, together), each row has one
 * more candidate, a sentinel, whose weight is ALPHA[r][regions]. ALPHA is fp32
 * [rows][ls_attend_stride], and zero where nothing takes part.
 * ATTEND_BACKWARD (repeat is 1) reads the same inputs, ALPHA, DZ and DALPHA (optional, laid out as
 * ALPHA: a gradient from elsewhere). It adds to DKEYS, DVALUES (optional), DQUERY, DOWN_KEY and
 * DOWN_VALUE, and overwrites DW, T [rows][key_width]: each row's share of W's gradient. */
enum {
    LS_ATTEND_KEYS,
    LS_ATTEND_VALUES,
    LS_ATTEND_QUERY,
    LS_ATTEND_OWN_KEY,
    LS_ATTEND_OWN_VALUE,
    LS_ATTEND_W,
    LS_ATTEND_Z,
    LS_ATTEND_ALPHA,
    LS_ATTEND_DKEYS, /* each gradient's slot is its value's plus this */
    LS_ATTEND_DVALUES,
    LS_ATTEND_DQUERY,
    LS_ATTEND_DOWN_KEY,
    LS_ATTEND_DOWN_VALUE,
    LS_ATTEND_DW,
    LS_ATTEND_DZ,
    LS_ATTEND_DALPHA,
    LS_ATTEND_COUNTS,
};
typedef struct ls_attend_op {
    int32_t rows, repeat;
    int32_t regions; /* at most LS_MAX_REGIONS */
    int32_t key_width, value_width;
} ls_attend_op;

enum { LS_MAX_REGIONS = 1024 };

LS_INLINE int32_t ls_attend_stride(int32_t regions) {
    return (int32_t)ls_round_up(regions + 1, 4);
}

/* LOSS over LOGITS[rows][classes] and LABELS[rows] (i32, each below `classes`; a row whose label is
 * negative is padding: it is not counted, its logits are not read and its gradient is 0). A row's
 * loss is cross-entropy with `smoothing`, as PyTorch's. With TEACHER (optional, logits in T) it is
 * (1 - alpha) * that + alpha * temperature^2 * KL(teacher || student), both softened.
 * TOTALS (ls_totals) receives the sums over rows. A row is in the top k if fewer than k classes
 * beat its label (a greater logit, or an equal one at a lower index) and its loss is not NaN.
 * GRADIENT (optional, T) is that of the summed loss, times inverse_count from INPUT and loss_scale
 * from STATE; those two are read only for it. */
enum {
    LS_LOSS_LOGITS,
    LS_LOSS_LABELS,
    LS_LOSS_TEACHER,
    LS_LOSS_INPUT,
    LS_LOSS_STATE,
    LS_LOSS_TOTALS,
    LS_LOSS_GRADIENT,
};
typedef struct ls_loss_op {
    int32_t rows, classes;
    float smoothing, alpha, temperature;
} ls_loss_op;

LS_INLINE float ls_gradient_scale(const ls_step_input *input, const ls_step_state *state) {
    return input->inverse_count * state->loss_scale;
}

/* COVERAGE, the doubly stochastic penalty. Row r of ALPHA (as ATTEND's, with `rows` rows) belongs
 * to image OWNERS[r] (i32, below `images`) unless LABELS[r] is negative. For each image and each of
 * its regions (the first COUNTS, if given), gap = 1 - the sum of that column over the image's rows.
 * `weight` times the sum of the squared gaps is added to the loss in TOTALS. DALPHA is overwritten
 * with that term's gradient, scaled as LOSS scales its own, and is zero elsewhere. */
enum {
    LS_COVERAGE_ALPHA,
    LS_COVERAGE_OWNERS,
    LS_COVERAGE_LABELS,
    LS_COVERAGE_COUNTS,
    LS_COVERAGE_INPUT,
    LS_COVERAGE_STATE,
    LS_COVERAGE_TOTALS,
    LS_COVERAGE_DALPHA,
};
typedef struct ls_coverage_op {
    int32_t rows, images, regions;
    float weight;
} ls_coverage_op;

/* TOP_K: BEST[rows][k] lists each row's k greatest LOGITS, greatest first and of equals the lower
 * index first, with their log-softmax. NaN ranks below everything.
 * k is at most `classes` and 64. */
enum { LS_TOP_K_LOGITS, LS_TOP_K_BEST };
typedef struct ls_top_k_op {
    int32_t rows, classes, k;
} ls_top_k_op;

typedef struct ls_candidate {
    float log_probability;
    int32_t index;
} ls_candidate;

/* PACK turns `count` (a multiple of LS_SEGMENT_ALIGN) fp32 VALUES into the WIRE format, and UNPACK
 * turns them back; T plays no part. For bf16 and fp16 that is a conversion. For LS_I64 it is fixed
 * point, in groups of LS_EXACT_GROUP integers: LS_SEGMENT_ALIGN values, then how many of those were
 * out of range, then 0. With factor = 2^bits, over loss_scale if STATE is given:
 * - PACK stores ls_exact_pack of each value and that count, or with `accumulate` adds them.
 * - UNPACK gives ls_exact_unpack of each, but NaN for the first value of a group with a count above
 *   0, so that the step is skipped. */
enum { LS_PACK_VALUES, LS_PACK_STATE, LS_PACK_WIRE };
typedef struct ls_pack_op {
    int64_t count;
    ls_dtype wire;
    int32_t bits;
    double limit;
    bool accumulate;
} ls_pack_op;

enum { LS_EXACT_GROUP = LS_SEGMENT_ALIGN + 2 };

/* `state` may be NULL. UNPACK's inverse_factor is 1 over this. */
LS_INLINE double ls_exact_factor(int32_t bits, const ls_step_state *state) {
    return (double)((int64_t)1 << bits) / (state ? state->loss_scale : 1.0);
}

/* False, and 0, for a value that is not finite or is beyond `limit` units. */
LS_INLINE bool ls_exact_pack(float value, double factor, double limit, int64_t *units) {
    double scaled = (double)value * factor;
    bool fits = fabs(scaled) <= limit;
    *units = fits ? (int64_t)rint(scaled) : 0;
    return fits;
}

LS_INLINE float ls_exact_unpack(int64_t units, double inverse_factor) {
    return (float)((double)units * inverse_factor);
}

/* The update is four ops that share these slots. WEIGHTS, GRADS, FIRST and SECOND are flat fp32
 * buffers; FIRST and SECOND are NULL unless ls_update_moments asks for them. The results have the
 * same bits for every thread count and instruction set of a back end.
 *
 * MEASURE: for each of BLOCKS, PARTIALS[2b] is the sum of squares of GRADS * (1 / loss_scale), and
 *   PARTIALS[2b + 1] that of WEIGHTS for LARS, or else 0.
 * DECIDE: sums PARTIALS into each of SEGMENTS, and those into one total, in double. It copies
 *   TOTALS into STATE, finds bad_segment (a grad_squares that is not finite) and bad_norm (in
 *   STATISTICS, for each of NORMS), and calls ls_update_decide. If the step is accepted, it calls
 *   ls_update_segment on every segment.
 * UPDATE: unless the step was skipped, applies ls_update_weight to each of BLOCKS, and when T is
 *   not fp32 also writes the new weights to NARROW, a flat buffer of T.
 * TRACK: unless the step was skipped, for each of NORMS whose sample count in STATISTICS is above
 *   0, applies ls_update_running to RUNNING and counts one batch. */
enum {
    LS_UPDATE_STATE,
    LS_UPDATE_INPUT,
    LS_UPDATE_SEGMENTS,
    LS_UPDATE_BLOCKS,
    LS_UPDATE_PARTIALS,
    LS_UPDATE_WEIGHTS,
    LS_UPDATE_GRADS,
    LS_UPDATE_FIRST,
    LS_UPDATE_SECOND,
    LS_UPDATE_NARROW,
    LS_UPDATE_TOTALS,
    LS_UPDATE_NORMS,
    LS_UPDATE_STATISTICS,
    LS_UPDATE_RUNNING,
};
typedef struct ls_update_op {
    ls_update_rule rule;
    int32_t segments, blocks; /* at least 1 */
    int32_t norms;            /* may be 0, and the three slots for norms then NULL */
} ls_update_op;

typedef struct ls_op {
    ls_op_kind kind;
    ls_dtype type;
    union {
        ls_input_op input;
        ls_window_op window;
        ls_matmul_op matmul;
        ls_column_sum_op column_sum;
        ls_norm_op norm;
        ls_pointwise_op pointwise;
        ls_dropout_op dropout;
        ls_transpose_op transpose;
        ls_gather_op gather;
        ls_cell_op cell;
        ls_attend_op attend;
        ls_loss_op loss;
        ls_coverage_op coverage;
        ls_top_k_op top_k;
        ls_pack_op pack;
        ls_update_op update;
    };
    void *arg[LS_OP_ARGS];
} ls_op;

#ifdef __cplusplus
extern "C" {
#endif

/* "conv_backward_data" and the like. */
const char *ls_op_name(ls_op_kind kind);

#ifdef __cplusplus
}
#endif

#endif
