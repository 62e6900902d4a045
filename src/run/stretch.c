#include "lockstep/stretch.h"

#include "lockstep/log.h"

static bool read_outcomes(ls_step *step, int left, ls_stretch *stretch, ls_error *error) {
    ls_outcome outcome;
    while (ls_step_unread(step) > left) {
        if (!ls_step_read(step, &outcome, error))
            return false;
        stretch->skipped += outcome.state.skips_in_row > 0;
    }
    return true;
}

bool ls_stretch_run(ls_session *session, ls_stretch *stretch, int64_t steps, ls_profile *profile,
                    ls_error *error) {
    ls_step *step = session->step;
    int64_t last_epoch = ls_model_next_stage(session->model, 0) - 1;
    *stretch = (ls_stretch){.made = stretch->made, .steps = steps};
    ls_dist_barrier(session->job.dist);
    double start = ls_now();
    for (int64_t left = steps; left > 0; left--) {
        ls_step_request request = ls_session_request(session, stretch->made++);
        request.epoch = ls_min(request.epoch, last_epoch);
        stretch->samples += request.samples;
        if (!ls_step_run(step, request, error) ||
            !read_outcomes(step, left > 1 ? ls_step_lag(step) : 0, stretch, error))
            ls_dist_abort(session->job.dist, error);
    }
    stretch->seconds = ls_now() - start;
    ls_dist_broadcast(session->job.dist, &stretch->seconds, sizeof stretch->seconds);
    bool ok = !profile || ls_profile_stop(profile, error);
    const ls_error *trouble = ls_step_trouble(step);
    if (trouble)
        *error = *trouble;
    return ls_dist_agree(session->job.dist, ok && !trouble, error);
}
