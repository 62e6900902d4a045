#ifndef LOCKSTEP_RUN_CAPTIONS_H
#define LOCKSTEP_RUN_CAPTIONS_H

#include "lockstep/session.h"

/* Fails with LS_STOPPED if there is a reason to stop, or another rank has failed. */
bool ls_scoring_goes_on(const ls_session *session, ls_error *error);

/* Collective. Each rank captions its share of a split's images, which `supply` gives. Rank 0 then
 * scores them all as one set, so the score does not depend on the ranks, and keeps the results. */
bool ls_captions_score(ls_session *session, ls_split split, ls_supply supply, ls_score *score,
                       ls_error *error);

#endif
