/* Real steps on the real data that are only timed, with what trains in the first epoch. */
#ifndef LOCKSTEP_STRETCH_H
#define LOCKSTEP_STRETCH_H

#include "lockstep/profile.h"
#include "lockstep/session.h"

/* Starts zeroed, for a session that has begun its steps at 0. */
typedef struct ls_stretch {
    int64_t made; /* steps so far */
    /* Of the latest stretch. */
    int64_t steps, samples;
    int64_t skipped; /* steps that made no update, and so were quicker */
    double seconds;  /* on rank 0 */
} ls_stretch;

/* Collective. It stops `profile` at its end, which is optional, but on all ranks or none. */
bool ls_stretch_run(ls_session *session, ls_stretch *stretch, int64_t steps, ls_profile *profile,
                    ls_error *error);

#endif
