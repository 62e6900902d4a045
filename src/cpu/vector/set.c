#include "vector.h"

const ls_cpu_set IN_SET(set) = {
#if defined(__AVX512F__)
    .needs = LS_CPU_AVX512,
#elif defined(__AVX2__)
    .needs = LS_CPU_AVX2,
#else
    .needs = LS_CPU_PORTABLE,
#endif
    .convert = IN_SET(convert),
    .winograd = &IN_SET(winograd),
    .routines =
        {
            [LS_OP_INPUT] = &IN_SET(input),
            [LS_OP_CONV] = &IN_SET(direct),
            [LS_OP_CONV_BACKWARD_DATA] = &IN_SET(direct),
            [LS_OP_CONV_BACKWARD_WEIGHTS] = &IN_SET(weight_gradient),
            [LS_OP_MATMUL] = &IN_SET(few_rows),
            [LS_OP_COLUMN_SUM] = &IN_SET(column_sum),
            [LS_OP_NORM] = &IN_SET(norm),
            [LS_OP_NORM_AGAIN] = &IN_SET(norm),
            [LS_OP_NORM_BACKWARD] = &IN_SET(norm_backward),
            [LS_OP_ADD] = &IN_SET(pointwise),
            [LS_OP_FUNCTION_BACKWARD] = &IN_SET(pointwise),
            [LS_OP_DROPOUT] = &IN_SET(dropout),
            [LS_OP_TRANSPOSE] = &IN_SET(transpose),
            [LS_OP_MAX_POOL] = &IN_SET(pool),
            [LS_OP_MAX_POOL_BACKWARD] = &IN_SET(pool_backward),
            [LS_OP_AVG_POOL] = &IN_SET(pool),
            [LS_OP_AVG_POOL_BACKWARD] = &IN_SET(pool_backward),
            [LS_OP_GATHER] = &IN_SET(gather),
            [LS_OP_SCATTER] = &IN_SET(scatter),
            [LS_OP_LSTM] = &IN_SET(cell),
            [LS_OP_LSTM_BACKWARD] = &IN_SET(cell),
            [LS_OP_GATE] = &IN_SET(cell),
            [LS_OP_GATE_BACKWARD] = &IN_SET(cell),
            [LS_OP_ATTEND] = &IN_SET(attend),
            [LS_OP_ATTEND_BACKWARD] = &IN_SET(attend),
            [LS_OP_LOSS] = &IN_SET(loss),
            [LS_OP_COVERAGE] = &IN_SET(coverage),
            [LS_OP_TOP_K] = &IN_SET(top_k),
            [LS_OP_PACK] = &IN_SET(wire),
            [LS_OP_UNPACK] = &IN_SET(wire),
            [LS_OP_MEASURE] = &IN_SET(measure),
            [LS_OP_DECIDE] = &IN_SET(decide),
            [LS_OP_UPDATE] = &IN_SET(update),
            [LS_OP_TRACK] = &IN_SET(track),
        },
};
