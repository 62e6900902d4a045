#include "sums.h"

#include "shared.h"
#include "trip.h"

#include "lockstep/log.h"
#include "lockstep/memory.h"

#include <limits.h>
#include <stdatomic.h>
#include <stdlib.h>

typedef struct bucket {
    ls_piece whole;
    int64_t pieces;
    double finished_at;
} bucket;

/* What a piece waits for: its team's parts, the other teams' sums, its team's other slices. */
typedef enum stage { IDLE, ADDING, TRAVELLING, COLLECTING } stage;

/* A lane sums every LS_LANES-th piece of the queue. */
typedef struct lane {
    int bucket;
    int64_t part;
    ls_piece piece;
    stage stage;
    ls_trip trip;
} lane;

struct ls_sums {
    ls_dist *dist;
    ls_team team;
    ls_rail rail;
    ls_network network;
    ls_shared shared;
    atomic_int count;
    bucket buckets[LS_MAX_BUCKETS];
    lane lanes[LS_LANES];
    int next_to_travel; /* a lane: all ranks must begin their all-reduces in one order */
};

static int largest_team(void) {
    const char *text = getenv("LOCKSTEP_SHARED_RANKS");
    long most = text ? strtol(text, NULL, 10) : 0;
    return most > 0 && most < INT_MAX ? (int)most : INT_MAX;
}

static bool join_team(ls_sums *sums, ls_dist *dist, int most, ls_error *error) {
    free(sums->team.rail);
    if (!ls_team_form(&sums->team, dist, most, error))
        return false;
    sums->network = (ls_network){.nodes = sums->team.teams, .rails = sums->team.rails};
    return ls_shared_open(&sums->shared, dist, &sums->team, (size_t)ls_piece_bytes(&sums->network),
                          error);
}

static bool join_some_team(ls_sums *sums, ls_dist *dist, ls_error *error) {
    if (join_team(sums, dist, largest_team(), error))
        return true;
    if (dist->peers.rank == 0)
        ls_log("warning: %s; ranks on one node will sum by messages, which is slower%s",
               error->message, dist->nodes > 1 ? " and adds in another order" : "");
    return join_team(sums, dist, 1, error);
}

static bool open_lanes(ls_sums *sums, ls_error *error) {
    size_t room = sums->team.teams > 1 ? ls_trip_room(&sums->network) : 0;
    for (int i = 0; i < LS_LANES; i++) {
        sums->lanes[i].trip =
            (ls_trip){.rail = &sums->rail, .lane = i, .room = ls_alloc(room, 1, error)};
        if (!sums->lanes[i].trip.room)
            return false;
    }
    ls_sums_reset(sums);
    return true;
}

static void release(ls_sums *sums) {
    for (int i = 0; i < LS_LANES; i++)
        free(sums->lanes[i].trip.room);
    ls_shared_close(&sums->shared);
    free(sums->team.rail);
    free(sums);
}

ls_sums *ls_sums_create(ls_dist *dist, ls_error *error) {
    ls_sums *sums = ls_alloc(1, sizeof *sums, error);
    if (!ls_dist_agree(dist, sums != NULL, error) || !sums) {
        free(sums);
        return NULL;
    }
    sums->dist = dist;
    if (!join_some_team(sums, dist, error) ||
        !ls_dist_agree(dist, open_lanes(sums, error), error)) {
        release(sums);
        return NULL;
    }
    ls_dist_wait_begin(dist);
    LS_IN_MPI(dist, ls_rail_open(&sums->rail, &sums->team));
    ls_dist_wait_end(dist);
    return sums;
}

void ls_sums_destroy(ls_sums *sums) {
    LS_IN_MPI(sums->dist, ls_rail_close(&sums->rail));
    release(sums);
}

const ls_network *ls_sums_network(const ls_sums *sums) {
    return &sums->network;
}

void ls_sums_reset(ls_sums *sums) {
    atomic_store(&sums->count, 0);
    sums->next_to_travel = 0;
    for (int i = 0; i < LS_LANES; i++) {
        sums->lanes[i].bucket = 0;
        sums->lanes[i].part = i;
    }
}

double ls_sums_finished_at(const ls_sums *sums, int index) {
    return sums->buckets[index].finished_at;
}

bool ls_sums_add(ls_sums *sums, void *data, int64_t count, ls_dtype type, ls_error *error) {
    int index = atomic_load(&sums->count);
    if (index == LS_MAX_BUCKETS)
        return ls_fail(error, "more than %d sums were started at once", LS_MAX_BUCKETS);
    ls_piece whole = {.data = data, .count = count, .type = type};
    int64_t bytes = (int64_t)ls_piece_size(whole);
    int64_t pieces = ls_max(ls_divide_up(bytes, ls_piece_bytes(&sums->network)), 1);
    sums->buckets[index] = (bucket){.whole = whole, .pieces = pieces};
    atomic_store(&sums->count, index + 1);
    return true;
}

/* False if the queue holds nothing more for this lane. */
static bool take_piece(ls_sums *sums, lane *self) {
    int count = atomic_load(&sums->count);
    while (self->bucket < count && self->part >= sums->buckets[self->bucket].pieces)
        self->part -= sums->buckets[self->bucket++].pieces;
    if (self->bucket == count)
        return false;
    const bucket *work = &sums->buckets[self->bucket];
    self->piece = ls_piece_part(work->whole, self->part, work->pieces);
    return true;
}

/* `auto` is left only on one node, where messages then add as shared memory would. */
static bool takes_own_route(const ls_dist *dist) {
    return dist->algorithm == LS_ALGORITHM_AUTO ? dist->nodes == 1
                                                : dist->algorithm == LS_ALGORITHM_OWN;
}

static bool travel(ls_trip *trip, ls_dist *dist) {
    bool moved = false;
    if (ls_trip_is_over(trip))
        return false;
    ls_dist_lock_mpi(dist);
    while (!ls_trip_is_over(trip) && ls_trip_advance(trip))
        moved = true;
    ls_dist_unlock_mpi(dist);
    return moved;
}

/* Takes the lane's piece as far as it can go; false if that is nowhere. */
static bool advance_lane(ls_sums *sums, int index) {
    const ls_shared *shared = &sums->shared;
    lane *self = &sums->lanes[index];
    bool moved = false;
    if (self->stage == IDLE && take_piece(sums, self)) {
        ls_shared_offer(shared, index, self->piece);
        self->stage = ADDING;
        moved = true;
    }
    if (self->stage == ADDING && sums->next_to_travel == index &&
        ls_shared_add(shared, index, self->piece)) {
        if (sums->team.teams > 1)
            LS_IN_MPI(sums->dist,
                      ls_trip_begin(&self->trip, ls_team_slice(&sums->team, self->piece),
                                    takes_own_route(sums->dist)));
        sums->next_to_travel = (index + 1) % LS_LANES;
        self->stage = TRAVELLING;
        moved = true;
    }
    moved |= self->stage == TRAVELLING && travel(&self->trip, sums->dist);
    if (self->stage == TRAVELLING && ls_trip_is_over(&self->trip)) {
        ls_shared_publish(shared, index, self->piece);
        self->stage = COLLECTING;
    }
    if (self->stage == COLLECTING && ls_shared_collect(shared, index, self->piece)) {
        sums->buckets[self->bucket].finished_at = ls_now();
        self->part += LS_LANES;
        self->stage = IDLE;
        moved = true;
    }
    return moved;
}

ls_sums_state ls_sums_advance(ls_sums *sums) {
    bool moved = false;
    bool waiting = false;
    for (int i = 0; i < LS_LANES; i++) {
        moved |= advance_lane(sums, i);
        waiting |= sums->lanes[i].stage != IDLE;
    }
    return moved ? LS_SUMS_MOVED : waiting ? LS_SUMS_WAITING : LS_SUMS_DONE;
}

int ls_sums_awaited(const ls_sums *sums) {
    int awaited = LS_NOBODY;
    for (int i = 0; i < LS_LANES; i++) {
        const ls_trip *trip = &sums->lanes[i].trip;
        stage now = sums->lanes[i].stage;
        if (now == TRAVELLING && !trip->own)
            continue;
        /* A message that was not taken is the surer sign: its receiver is not even waiting. */
        if (now == TRAVELLING && trip->send != MPI_REQUEST_NULL)
            return sums->team.rail[trip->hop.send.peer];
        if (now != IDLE && awaited == LS_NOBODY)
            awaited = now == TRAVELLING ? sums->team.rail[trip->hop.receive.peer]
                                        : ls_shared_awaited(&sums->shared, i);
    }
    return awaited;
}
