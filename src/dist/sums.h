/* A queue of bucket sums that moves only when it is advanced. */
#ifndef LOCKSTEP_DIST_SUMS_H
#define LOCKSTEP_DIST_SUMS_H

#include "lockstep/dist.h"
#include "lockstep/network.h"

typedef struct ls_sums ls_sums;

typedef enum ls_sums_state { LS_SUMS_DONE, LS_SUMS_MOVED, LS_SUMS_WAITING } ls_sums_state;

/* Both are collective. */
ls_sums *ls_sums_create(ls_dist *dist, ls_error *error);
void ls_sums_destroy(ls_sums *sums);

/* Its nodes and rails. */
const ls_network *ls_sums_network(const ls_sums *sums);

/* May run while another thread advances. */
bool ls_sums_add(ls_sums *sums, void *data, int64_t count, ls_dtype type, ls_error *error);

/* The rest are for one thread at a time. This does what can be done without waiting. */
ls_sums_state ls_sums_advance(ls_sums *sums);
/* A rank that is holding up sums that wait; LS_NOBODY inside MPI's all-reduce. */
int ls_sums_awaited(const ls_sums *sums);
/* Empties a queue that is done; for the thread that adds. */
void ls_sums_reset(ls_sums *sums);
/* When the bucket at that place in the queue was complete. It outlasts the reset. */
double ls_sums_finished_at(const ls_sums *sums, int index);

#endif
