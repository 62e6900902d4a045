/* One slice's all-reduce between nodes: MPI's, or messages along Lockstep's route. No call waits,
 * and the caller holds the lock on MPI. */
#ifndef LOCKSTEP_DIST_TRIP_H
#define LOCKSTEP_DIST_TRIP_H

#include "team.h"

/* The ranks that own the same slice, in the order of their teams. */
typedef struct ls_rail {
    const ls_team *team;
    MPI_Comm communicator; /* MPI_COMM_NULL if the slice goes nowhere */
    MPI_Comm mirror;       /* the same ranks in reverse, or MPI_COMM_NULL */
    MPI_Op add_bf16, add_f16;
} ls_rail;

/* Both are collective over all ranks, and wait for them. */
void ls_rail_open(ls_rail *rail, const ls_team *team);
void ls_rail_close(ls_rail *rail);

typedef struct ls_trip {
    /* The caller sets these once. */
    const ls_rail *rail;
    int lane;
    char *room; /* of ls_trip_room bytes */

    ls_piece slice;
    bool own;
    int at, hops;
    ls_hop hop;
    MPI_Request receive, send;
} ls_trip;

size_t ls_trip_room(const ls_network *network);

/* The ranks of a rail begin their trips in the same order. */
void ls_trip_begin(ls_trip *trip, ls_piece slice, bool own);
bool ls_trip_is_over(const ls_trip *trip);
/* Ends the hop in hand and begins the next. False if its messages are still on their way. */
bool ls_trip_advance(ls_trip *trip);

#endif
