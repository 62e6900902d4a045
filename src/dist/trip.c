#include "trip.h"

#include "add.h"

#include <string.h>

static void add_halves(ls_dtype type, const void *term, void *sum, int count) {
    ls_add_terms((ls_terms){.type = type, .count = 2, .own = 1, .others = term}, sum, count);
}

// NOLINTBEGIN(readability-non-const-parameter): MPI gives the signature.
static void add_bf16(void *term, void *sum, int *count, MPI_Datatype *type) {
    (void)type;
    add_halves(LS_BF16, term, sum, *count);
}

static void add_f16(void *term, void *sum, int *count, MPI_Datatype *type) {
    (void)type;
    add_halves(LS_F16, term, sum, *count);
}
// NOLINTEND(readability-non-const-parameter)

/* Among fewer than four ranks, Open MPI sends all to the first and back, so that half of each link
 * idles. Every other lane then takes the mirror, and fills that half. */
void ls_rail_open(ls_rail *rail, const ls_team *team) {
    int colour = team->member < team->rails ? team->member : MPI_UNDEFINED;
    *rail = (ls_rail){.team = team, .communicator = MPI_COMM_NULL, .mirror = MPI_COMM_NULL};
    if (team->teams > 1)
        MPI_Comm_split(MPI_COMM_WORLD, colour, team->index, &rail->communicator);
    if (team->teams > 1 && team->teams < 4)
        MPI_Comm_split(MPI_COMM_WORLD, colour, team->teams - team->index, &rail->mirror);
    MPI_Op_create(add_bf16, true, &rail->add_bf16);
    MPI_Op_create(add_f16, true, &rail->add_f16);
}

void ls_rail_close(ls_rail *rail) {
    MPI_Op_free(&rail->add_bf16);
    MPI_Op_free(&rail->add_f16);
    if (rail->communicator != MPI_COMM_NULL)
        MPI_Comm_free(&rail->communicator);
    if (rail->mirror != MPI_COMM_NULL)
        MPI_Comm_free(&rail->mirror);
}

/* A whole slice, or one segment from each node; all are rounded up to whole elements. */
size_t ls_trip_room(const ls_network *network) {
    size_t slice = (size_t)(ls_piece_bytes(network) / network->rails) + sizeof(int64_t);
    return slice + (size_t)network->nodes * sizeof(int64_t);
}

/* It counts as one hop. In place, Open MPI would send all of it up a tree, however large. */
static void begin_allreduce(ls_trip *trip) {
    const ls_rail *rail = trip->rail;
    ls_piece slice = trip->slice;
    MPI_Datatype type = slice.type == LS_F32   ? MPI_FLOAT
                        : slice.type == LS_I64 ? MPI_INT64_T
                                               : MPI_UINT16_T;
    MPI_Op op = slice.type == LS_BF16  ? rail->add_bf16
                : slice.type == LS_F16 ? rail->add_f16
                                       : MPI_SUM;
    bool mirrored = trip->lane % 2 && rail->mirror != MPI_COMM_NULL;
    trip->hop = (ls_hop){0};
    trip->send = MPI_REQUEST_NULL;
    memcpy(trip->room, slice.data, ls_piece_size(slice));
    MPI_Iallreduce(trip->room, slice.data, (int)slice.count, type, op,
                   mirrored ? rail->mirror : rail->communicator, &trip->receive);
}

static void begin_hop(ls_trip *trip) {
    const ls_rail *rail = trip->rail;
    ls_hop hop = trip->hop =
        ls_route_hop(rail->team->teams, rail->team->index, trip->slice.count, trip->at);
    ls_piece in = ls_piece_at(trip->slice, hop.receive.interval);
    ls_piece out = ls_piece_at(trip->slice, hop.send.interval);
    MPI_Irecv(hop.terms ? trip->room + (size_t)hop.theirs * ls_piece_size(in) : in.data,
              (int)ls_piece_size(in), MPI_BYTE, hop.receive.peer, trip->lane, rail->communicator,
              &trip->receive);
    MPI_Isend(out.data, (int)ls_piece_size(out), MPI_BYTE, hop.send.peer, trip->lane,
              rail->communicator, &trip->send);
}

bool ls_trip_is_over(const ls_trip *trip) {
    return trip->at == trip->hops;
}

void ls_trip_begin(ls_trip *trip, ls_piece slice, bool own) {
    trip->slice = slice;
    trip->own = own;
    trip->at = 0;
    trip->hops = slice.count == 0 ? 0 : own ? ls_route_hops(trip->rail->team->teams) : 1;
    if (!ls_trip_is_over(trip))
        (own ? begin_hop : begin_allreduce)(trip);
}

bool ls_trip_advance(ls_trip *trip) {
    int received;
    int sent;
    MPI_Test(&trip->receive, &received, MPI_STATUS_IGNORE);
    MPI_Test(&trip->send, &sent, MPI_STATUS_IGNORE);
    if (!received || !sent)
        return false;
    ls_piece own = ls_piece_at(trip->slice, trip->hop.receive.interval);
    if (trip->hop.completes)
        ls_add_terms((ls_terms){.type = own.type,
                                .count = trip->hop.terms,
                                .own = trip->hop.own,
                                .others = trip->room,
                                .stride = ls_piece_size(own)},
                     own.data, own.count);
    if (!trip->own)
        ls_unify_nans(trip->slice.type, trip->slice.data, trip->slice.count);
    trip->at++;
    if (!ls_trip_is_over(trip))
        begin_hop(trip);
    return true;
}
