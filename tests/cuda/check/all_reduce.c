/* NCCL between two processes, inside a replayed graph. With one rank it launches nothing. Every
 * replay has other numbers, so the totals are right only if each replay ran the all-reduces. */
#include "checks.h"

#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/prctl.h>
#include <sys/socket.h>
#include <sys/wait.h>
#include <unistd.h>

enum { REPLAYS = 3, LARGEST = 1 << 18 };

/* NCCL has other protocols for small buffers than for large ones. */
static const struct {
    ls_dtype type;
    int64_t count;
} buffers[] = {{LS_F32, LARGEST}, {LS_BF16, 5000}, {LS_F16, 5000}, {LS_I64, 5000}, {LS_F32, 4}};

static const size_t stride = LARGEST * sizeof(float);
static const size_t all_size = LS_COUNT(buffers) * LARGEST * sizeof(float);

typedef struct member {
    int rank, socket;
    ls_device *device;
    ls_collective collective;
    char *memory, *host;
    ls_event *done;
} member;

/* A rank whose peer is gone leaves too. */
static void gather(void *argument, const void *mine, void *all, size_t size) {
    const member *self = argument;
    memcpy((char *)all + (size_t)self->rank * size, mine, size);
    char *theirs = (char *)all + (size_t)!self->rank * size;
    if (send(self->socket, mine, size, MSG_NOSIGNAL) != (ssize_t)size ||
        recv(self->socket, theirs, size, MSG_WAITALL) != (ssize_t)size)
        _exit(LS_FAILED);
}

static void broadcast(void *argument, void *data, size_t size) {
    const member *self = argument;
    if ((self->rank ? recv(self->socket, data, size, MSG_WAITALL)
                    : send(self->socket, data, size, MSG_NOSIGNAL)) != (ssize_t)size)
        _exit(LS_FAILED);
}

static void keep_moving(void *argument) {
    (void)argument;
}

/* Whole numbers whose totals bf16 holds exactly. */
static int share_of(int rank, int turn, int64_t index) {
    return 1 + (int)((index * (3 + 4 * rank) + 11L * turn) % 101);
}

static bool start_all(const member *self, ls_error *error) {
    const ls_collective *collective = &self->collective;
    for (size_t i = 0; i < LS_COUNT(buffers); i++)
        if (!collective->start(collective->self, self->memory + i * stride, buffers[i].count,
                               buffers[i].type, i + 1 == LS_COUNT(buffers), error))
            return false;
    return collective->finish(collective->self, error);
}

static void write_shares(const member *self, int turn) {
    for (size_t i = 0; i < LS_COUNT(buffers); i++)
        for (int64_t j = 0; j < buffers[i].count; j++) {
            void *data = self->host + i * stride;
            if (buffers[i].type == LS_I64)
                ((int64_t *)data)[j] = share_of(self->rank, turn, j);
            else
                ls_element_set(data, buffers[i].type, j, (float)share_of(self->rank, turn, j));
        }
}

static bool check_totals(const member *self, int turn, ls_error *error) {
    for (size_t i = 0; i < LS_COUNT(buffers); i++)
        for (int64_t j = 0; j < buffers[i].count; j++) {
            const void *data = self->host + i * stride;
            double got = buffers[i].type == LS_I64 ? (double)((const int64_t *)data)[j]
                                                   : ls_element_get(data, buffers[i].type, j);
            int wanted = share_of(0, turn, j) + share_of(1, turn, j);
            if (got != wanted)
                return ls_fail(error, "%s, element %d of buffer %zu is %g on rank %d, not %d",
                               turn ? "in a replay" : "without a graph", (int)j, i, got, self->rank,
                               wanted);
        }
    return true;
}

static bool take_turn(const member *self, int turn, ls_replay *replay, ls_error *error) {
    ls_device *device = self->device;
    const ls_backend *backend = device->backend;
    write_shares(self, turn);
    return backend->copy(device, LS_QUEUE_COMPUTE, LS_TO_DEVICE, self->memory, self->host, all_size,
                         error) &&
           (replay ? backend->replay(device, replay, error) : start_all(self, error)) &&
           backend->copy(device, LS_QUEUE_COMPUTE, LS_TO_HOST, self->host, self->memory, all_size,
                         error) &&
           backend->record(device, LS_QUEUE_COMPUTE, self->done, error) &&
           backend->host_wait(device, self->done, error) && check_totals(self, turn, error);
}

static bool take_turns(const member *self, ls_error *error) {
    const ls_backend *backend = self->device->backend;
    if (!take_turn(self, 0, NULL, error) || !backend->capture_begin(self->device, error) ||
        !start_all(self, error))
        return false;
    ls_replay *replay = backend->capture_end(self->device, error);
    bool ok = replay != NULL;
    for (int turn = 1; ok && turn <= REPLAYS; turn++)
        ok = take_turn(self, turn, replay, error);
    backend->replay_destroy(self->device, replay);
    return ok;
}

static bool run_member(const ls_backend *backend, member *self, ls_error *error) {
    ls_peers peers = {.self = self,
                      .rank = self->rank,
                      .ranks = 2,
                      .local_rank = self->rank,
                      .local_ranks = 2,
                      .broadcast = broadcast,
                      .gather = gather,
                      .poll = keep_moving};
    ls_device_options options = {.threads = 1, .timeout_seconds = 40, .peers = &peers};
    ls_device *device = self->device = backend->open(&options, error);
    if (!device)
        return false;
    self->memory = backend->alloc(device, all_size, error);
    self->host = self->memory ? backend->alloc_host(device, all_size, error) : NULL;
    self->done = self->host ? backend->event_create(device, error) : NULL;
    bool ok =
        self->done && backend->connect(device, &self->collective, error) && take_turns(self, error);
    if (self->collective.destroy)
        self->collective.destroy(self->collective.self);
    backend->event_destroy(device, self->done);
    backend->release_host(device, self->host);
    backend->release(device, self->memory);
    backend->close(device);
    return ok;
}

bool ls_check_two_ranks(const ls_check_options *options, ls_error *error) {
    int ends[2];
    pid_t child = socketpair(AF_UNIX, SOCK_STREAM, 0, ends) == 0 ? fork() : -1;
    if (child < 0)
        return ls_fail(error, "cannot start a second process");
    member self = {.rank = child == 0, .socket = ends[child == 0]};
    close(ends[!self.rank]);
    if (child == 0) {
        prctl(PR_SET_PDEATHSIG, SIGKILL);
        if (getenv("NCCL_HOSTID"))
            setenv("NCCL_HOSTID", "the second rank", 1);
        return run_member(options->backend, &self, error);
    }
    int status = 0;
    if (!run_member(options->backend, &self, error))
        return false;
    if (waitpid(child, &status, 0) != child || status != 0)
        return ls_fail(error, "the second rank failed");
    printf("%zu all-reduces in 4 formats are exact in each of %d replays\n", LS_COUNT(buffers),
           REPLAYS);
    return true;
}
