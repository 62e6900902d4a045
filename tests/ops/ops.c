#include "ops.h"

#include "trial.h"

static const ls_family *const families[LS_OP_KINDS] = {
    [LS_OP_INPUT] = &ls_family_input,
    [LS_OP_CONV] = &ls_family_conv,
    [LS_OP_CONV_BACKWARD_DATA] = &ls_family_conv,
    [LS_OP_CONV_BACKWARD_WEIGHTS] = &ls_family_conv,
    [LS_OP_MATMUL] = &ls_family_matmul,
    [LS_OP_COLUMN_SUM] = &ls_family_column_sum,
    [LS_OP_NORM] = &ls_family_norm,
    [LS_OP_NORM_AGAIN] = &ls_family_norm_again,
    [LS_OP_NORM_BACKWARD] = &ls_family_norm_backward,
    [LS_OP_ADD] = &ls_family_add,
    [LS_OP_FUNCTION_BACKWARD] = &ls_family_function_backward,
    [LS_OP_DROPOUT] = &ls_family_dropout,
    [LS_OP_TRANSPOSE] = &ls_family_transpose,
    [LS_OP_MAX_POOL] = &ls_family_max_pool,
    [LS_OP_MAX_POOL_BACKWARD] = &ls_family_max_pool_backward,
    [LS_OP_AVG_POOL] = &ls_family_avg_pool,
    [LS_OP_AVG_POOL_BACKWARD] = &ls_family_avg_pool_backward,
    [LS_OP_GATHER] = &ls_family_gather,
    [LS_OP_SCATTER] = &ls_family_scatter,
    [LS_OP_LSTM] = &ls_family_lstm,
    [LS_OP_LSTM_BACKWARD] = &ls_family_lstm,
    [LS_OP_GATE] = &ls_family_gate,
    [LS_OP_GATE_BACKWARD] = &ls_family_gate,
    [LS_OP_ATTEND] = &ls_family_attend,
    [LS_OP_ATTEND_BACKWARD] = &ls_family_attend_backward,
    [LS_OP_LOSS] = &ls_family_loss,
    [LS_OP_COVERAGE] = &ls_family_coverage,
    [LS_OP_TOP_K] = &ls_family_top_k,
    [LS_OP_PACK] = &ls_family_wire,
    [LS_OP_UNPACK] = &ls_family_wire,
    [LS_OP_MEASURE] = &ls_family_measure,
    [LS_OP_DECIDE] = &ls_family_decide,
    [LS_OP_UPDATE] = &ls_family_update,
    [LS_OP_TRACK] = &ls_family_track,
};

int ls_ops_count_of(ls_op_kind kind) {
    return families[kind] ? families[kind]->count : 0;
}

int ls_ops_count(void) {
    int count = 0;
    for (ls_op_kind kind = 0; kind < LS_OP_KINDS; kind++)
        count += ls_ops_count_of(kind);
    return count;
}

static const ls_case *find(int index, ls_op_kind *kind) {
    for (*kind = 0; *kind + 1 < LS_OP_KINDS && index >= ls_ops_count_of(*kind); ++*kind)
        index -= ls_ops_count_of(*kind);
    return &families[*kind]->cases[index];
}

ls_ops_label ls_ops_describe(int index) {
    ls_ops_label label;
    label.name = find(index, &label.kind)->name;
    return label;
}

static bool try_case(ls_trial *trial, ls_device *const devices[2], double *worst) {
    if (setjmp(trial->out_of_memory))
        return false;
    families[trial->op.kind]->reference(trial);
    return ls_trial_run(trial, devices, worst, trial->error);
}

static bool run_case(ls_device *const devices[2], int index, double *worst, ls_error *error) {
    static const char *const types[] = {[LS_F32] = "fp32", [LS_BF16] = "bf16", [LS_F16] = "fp16"};
    ls_op_kind kind;
    const ls_case *chosen = find(index, &kind);
    ls_trial trial = {
        .op = chosen->op,
        .flags = chosen->flags,
        .tf32 = devices[0]->precision == LS_PRECISION_TF32,
        .tensor_cores = devices[0]->address[0] && devices[0]->precision != LS_PRECISION_FP32,
        .error = error,
    };
    trial.op.kind = kind;
    trial.op.type = ls_precision_dtype(devices[0]->precision);
    *worst = 0.0;
    bool ok = try_case(&trial, devices, worst);
    ls_trial_clear(&trial);
    return ok || ls_context(error, "%s (%s) in %s", ls_op_name(kind), chosen->name,
                            trial.tf32 ? "tf32" : types[trial.op.type]);
}

bool ls_ops_run(ls_device *device, int index, double *worst, ls_error *error) {
    double unused;
    return run_case((ls_device *[]){device, device}, index, worst ? worst : &unused, error);
}

bool ls_ops_run_pair(ls_device *first, ls_device *second, int index, ls_error *error) {
    double unused;
    return run_case((ls_device *[]){first, second}, index, &unused, error);
}
