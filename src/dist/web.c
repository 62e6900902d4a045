#include "web.h"

#include "deadline.h"

#include "lockstep/log.h"

#include <stdio.h>
#include <unistd.h>

enum {
    GRACE_SECONDS = 10, /* for a launcher to end the job once it has been told to */
    PAUSE_US = 10000,
};

static void add_neighbour(ls_web *web, int rank) {
    ls_state_of_rank unknown = {.rank = rank};
    web->neighbours[web->count++] = (ls_neighbour){.rank = rank,
                                                   .beat = {.own = unknown, .last = unknown},
                                                   .outbox.request = MPI_REQUEST_NULL};
}

void ls_web_open(ls_web *web, ls_dist *dist) {
    const ls_peers *peers = &dist->peers;
    web->dist = dist;
    web->connected = peers->ranks > 1 && dist->threaded;
    if (!web->connected)
        return;
    MPI_Comm_dup(MPI_COMM_WORLD, &web->communicator);
    MPI_Comm_set_errhandler(web->communicator, MPI_ERRORS_RETURN);
    if (peers->rank > 0)
        add_neighbour(web, (peers->rank - 1) / LS_WEB_CHILDREN);
    int64_t first = (int64_t)peers->rank * LS_WEB_CHILDREN + 1;
    for (int64_t child = first; child < ls_min(first + LS_WEB_CHILDREN, peers->ranks); child++)
        add_neighbour(web, (int)child);
}

void ls_web_enter(ls_web *web, double seconds) {
    web->deaf = !ls_dist_try_mpi(web->dist, seconds);
}

void ls_web_leave(ls_web *web) {
    if (!web->deaf)
        ls_dist_unlock_mpi(web->dist);
}

static bool can_talk(const ls_web *web) {
    return web->connected && !web->deaf;
}

/* The note must stay as it is until the request is complete. */
static void post(const ls_web *web, int rank, const ls_note *note, MPI_Request *request) {
    size_t size = note->kind == LS_NOTE_REPORT ? sizeof *note : offsetof(ls_note, report);
    MPI_Isend(note, (int)size, MPI_BYTE, rank, 0, web->communicator, request);
}

/* For a process that is about to end, and whose note will outlive it. */
static void post_last(const ls_web *web, int rank, const ls_note *note) {
    MPI_Request request = MPI_REQUEST_NULL;
    post(web, rank, note, &request);
}

void ls_web_beat(ls_web *web, ls_beat beat) {
    for (ls_neighbour *to = web->neighbours; to < web->neighbours + web->count; to++) {
        int taken = 0;
        MPI_Test(&to->outbox.request, &taken, MPI_STATUS_IGNORE);
        if (!taken)
            continue;
        to->outbox.note.beat = beat;
        post(web, to->rank, &to->outbox.note, &to->outbox.request);
    }
}

/* Gives the sender, or -1 if nothing has arrived. Some transports find a message only at the second
 * look. */
static int receive(const ls_web *web, ls_note *note) {
    int found = 0;
    MPI_Status status;
    for (int look = 0; can_talk(web) && look < 2 && !found; look++)
        MPI_Iprobe(MPI_ANY_SOURCE, 0, web->communicator, &found, &status);
    return found && MPI_Recv(note, sizeof *note, MPI_BYTE, status.MPI_SOURCE, 0, web->communicator,
                             MPI_STATUS_IGNORE) == MPI_SUCCESS
               ? status.MPI_SOURCE
               : -1;
}

/* Tells the neighbours that the report is made, and likewise the rank that watches this process,
 * which would otherwise report its exit. */
static void hush(const ls_web *web, double seconds) {
    static const ls_note over = {.kind = LS_NOTE_OVER};
    if (!can_talk(web))
        return;
    const ls_peers *peers = &web->dist->peers;
    int watcher = (peers->local_rank + peers->local_ranks - 1) % peers->local_ranks;
    post_last(web, web->dist->processes[watcher].rank, &over);
    for (int i = 0; i < web->count; i++)
        post_last(web, web->neighbours[i].rank, &over);
    ls_note ignored;
    for (double end = ls_now() + seconds; ls_now() < end; usleep(PAUSE_US))
        receive(web, &ignored);
}

void ls_web_listen(ls_web *web, double clock) {
    ls_note note;
    for (int sender; (sender = receive(web, &note)) >= 0;) {
        if (note.kind == LS_NOTE_OVER) {
            hush(web, GRACE_SECONDS);
            _exit(LS_FAILED);
        }
        if (note.kind == LS_NOTE_REPORT && !web->report.status)
            web->report = note.report;
        for (ls_neighbour *from = web->neighbours; from < web->neighbours + web->count; from++) {
            if (from->rank == sender && note.kind == LS_NOTE_BEAT) {
                from->beat = note.beat;
                from->heard = clock;
                ls_pulse_doom(&web->dist->pulse, note.beat.doomed);
                ls_dist_ask_stop(web->dist, note.beat.stop);
            }
            from->gone |= from->rank == sender && note.kind == LS_NOTE_BYE;
        }
    }
}

/* MPI must not end with messages on their way, and a goodbye comes after all of its sender's. */
void ls_web_close(ls_web *web) {
    static const ls_note bye = {.kind = LS_NOTE_BYE};
    MPI_Request byes[LS_COUNT(web->neighbours)];
    if (!web->connected)
        return;
    web->deaf = false; /* no other thread is left */
    for (int i = 0; i < web->count; i++)
        post(web, web->neighbours[i].rank, &bye, &byes[i]);
    for (int i = 0; i < web->count; i++)
        for (ls_web_listen(web, 0); !web->neighbours[i].gone; ls_web_listen(web, 0))
            usleep(100);
    for (int i = 0; i < web->count; i++) {
        MPI_Wait(&web->neighbours[i].outbox.request, MPI_STATUS_IGNORE);
        MPI_Wait(&byes[i], MPI_STATUS_IGNORE);
    }
    MPI_Comm_free(&web->communicator);
}

/* Whatever made the job hang may make any of this hang too. */
static _Noreturn void speak(const ls_web *web, const ls_error *report) {
    ls_dist *dist = web->dist;
    ls_deadline_set(LS_DEADLINE_ABORT, GRACE_SECONDS);
    ls_log("lockstep: %s", report->message);
    hush(web, 0.05);
    pthread_mutex_lock(&dist->pulse.lock);
    if (dist->pulse.on_abort)
        dist->pulse.on_abort(dist->pulse.on_abort_self, report);
    if (dist->launched && !web->deaf)
        MPI_Abort(MPI_COMM_WORLD, (int)report->status);
    _exit((int)report->status);
}

/* Rank 0 speaks for all. If it does not, rank 1 does, and failing that each for itself. A deaf
 * rank leaves the others time for all of that, as they know more. */
void ls_web_end(ls_web *web, const ls_error *report, int suspect) {
    ls_note note = {.kind = LS_NOTE_REPORT, .report = *report};
    if (web->deaf && web->dist->peers.rank > 0)
        sleep(3 * GRACE_SECONDS);
    for (int speaker = 0; can_talk(web) && speaker < ls_min(web->dist->peers.rank, 2); speaker++) {
        if (speaker == suspect)
            continue;
        post_last(web, speaker, &note);
        for (double end = ls_now() + GRACE_SECONDS; ls_now() < end; usleep(PAUSE_US))
            ls_web_listen(web, 0);
    }
    speak(web, report);
}
