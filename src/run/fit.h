/* Between start.c, which allocates, and fit.c, which first sees that there is room. Neither call is
 * collective. */
#ifndef LOCKSTEP_RUN_FIT_H
#define LOCKSTEP_RUN_FIT_H

#include "lockstep/session.h"

/* For the start of a run, and the workload's present micro-batch. */
ls_loader_options ls_session_loader_options(const ls_session *session, ls_split split);

/* Once all that a step needs is allocated: refuses a run that could not be saved after all. */
bool ls_session_check_room(const ls_session *session, ls_error *error);

#endif
