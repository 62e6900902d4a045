#include "families.cuh"

using namespace lockstep;

namespace {

struct Entry {
    ls_op_kind kind;
    Launch *launch;
    Workspace *workspace = nullptr;
};

constexpr Entry entries[] = {
    {LS_OP_INPUT, launch_input},
    {LS_OP_COLUMN_SUM, launch_column_sum, column_sum_workspace},
    {LS_OP_NORM, launch_norm, norm_workspace},
    {LS_OP_NORM_AGAIN, launch_norm},
    {LS_OP_NORM_BACKWARD, launch_norm_backward, norm_workspace},
    {LS_OP_ADD, launch_combine},
    {LS_OP_FUNCTION_BACKWARD, launch_combine},
    {LS_OP_DROPOUT, launch_dropout},
    {LS_OP_TRANSPOSE, launch_transpose},
    {LS_OP_MAX_POOL, launch_pool},
    {LS_OP_MAX_POOL_BACKWARD, launch_pool},
    {LS_OP_AVG_POOL, launch_pool},
    {LS_OP_AVG_POOL_BACKWARD, launch_pool},
    {LS_OP_GATHER, launch_gather},
    {LS_OP_SCATTER, launch_scatter},
    {LS_OP_LSTM, launch_cell},
    {LS_OP_LSTM_BACKWARD, launch_cell},
    {LS_OP_GATE, launch_cell},
    {LS_OP_GATE_BACKWARD, launch_cell},
    {LS_OP_ATTEND, launch_attend},
    {LS_OP_ATTEND_BACKWARD, launch_attend},
    {LS_OP_LOSS, launch_loss, loss_workspace},
    {LS_OP_COVERAGE, launch_coverage, coverage_workspace},
    {LS_OP_TOP_K, launch_top_k},
    {LS_OP_PACK, launch_wire},
    {LS_OP_UNPACK, launch_wire},
    {LS_OP_MEASURE, launch_measure},
    {LS_OP_DECIDE, launch_decide, decide_workspace},
    {LS_OP_UPDATE, launch_update},
    {LS_OP_TRACK, launch_track},
};

const Entry *find(ls_op_kind kind) {
    for (const Entry &entry : entries)
        if (entry.kind == kind)
            return &entry;
    return nullptr;
}

} // namespace

size_t ls_cuda_op_workspace(const ls_op *op, int multiprocessors) {
    const Entry *entry = find(op->kind);
    return entry && entry->workspace ? entry->workspace(*op, multiprocessors) : 0;
}

bool ls_cuda_op_launch(const ls_op *op, const ls_cuda_lane *lane, ls_error *error) {
    const Entry *entry = find(op->kind);
    if (!entry)
        return ls_fail(error, "there is no GPU kernel for %s", ls_op_name(op->kind));
    return entry->launch(*op, {lane, ls_op_name(op->kind), error});
}
