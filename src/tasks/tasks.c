#include "tasks.h"

/* Reports have their columns in this order, so a new row goes last. */
const ls_task *const ls_tasks[] = {
    &ls_task_classify,
    &ls_task_caption,
    NULL,
};

const ls_task *ls_task_of(const ls_settings *settings) {
    for (const ls_task *const *task = ls_tasks; *task; task++)
        if ((*task)->suits && (*task)->suits(settings))
            return *task;
    return &ls_task_classify;
}

const ls_score_kind *ls_task_score(const ls_task *task, const char *name) {
    const ls_score_kinds lists[] = {{&ls_score_loss, 1}, task->totals, task->scores};
    const ls_score_kind *kind = NULL;
    for (size_t i = 0; !kind && i < LS_COUNT(lists); i++)
        kind = ls_score_kind_find(lists[i], name);
    return kind;
}

ls_selection ls_task_inputs(const ls_task *task, ls_selection split) {
    return task->inputs && split.samples ? task->inputs(split) : (ls_selection){0};
}
