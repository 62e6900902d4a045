/* What a sum over ranks costs on a network. Only arithmetic: nothing here knows MPI. */
#ifndef LOCKSTEP_NETWORK_H
#define LOCKSTEP_NETWORK_H

#include "lockstep/portable.h"

typedef struct ls_network {
    int nodes;
    int rails;        /* ranks of each node that use its link side by side, each for a slice */
    double latency;   /* seconds for one message */
    double bandwidth; /* bytes a second that one node's link carries, each way */
} ls_network;

/* What each node sends in an all-reduce, as a multiple of what is summed. */
double ls_network_traffic(const ls_network *network);

/* Between the nodes; the part within each is left out. */
double ls_network_seconds(const ls_network *network, int64_t bytes);

/* Sets latency and bandwidth from what a sum of next to nothing took, and a sum of `bytes`. There
 * must be more than one node. */
void ls_network_fit(ls_network *network, double tiny_seconds, int64_t bytes, double seconds);

/* Follows from the nodes and rails alone, as MPI's order of addition may follow the buckets. */
double ls_network_bucket_mb(const ls_network *network);

#endif
