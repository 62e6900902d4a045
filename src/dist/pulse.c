#include "job.h"

#include "lockstep/log.h"

#include <inttypes.h>
#include <stdio.h>

/* Polls that are further apart than this are not of one wait. */
static const double poll_gap_seconds = 0.05;

void ls_pulse_move(ls_pulse *pulse) {
    atomic_fetch_add_explicit(&pulse->moves, 1, memory_order_relaxed);
}

void ls_dist_watch(ls_dist *dist, double seconds) {
    ls_pulse_move(&dist->pulse);
    dist->pulse.limit = seconds;
}

void ls_dist_doing(ls_dist *dist, ls_activity activity) {
    dist->pulse.activity = activity;
    ls_pulse_move(&dist->pulse);
}

void ls_dist_reach_step(ls_dist *dist, int64_t step) {
    dist->pulse.step = step;
    ls_dist_doing(dist, LS_STEPPING);
}

void ls_pulse_wait(ls_pulse *pulse, ls_wait wait) {
    pulse->wait_began = ls_now();
    pulse->awaited = -1;
    pulse->exchanges++;
    pulse->wait = wait;
    ls_pulse_move(pulse);
}

void ls_dist_wait_begin(ls_dist *dist) {
    ls_pulse_wait(&dist->pulse, LS_WAIT_EXCHANGE);
}

void ls_dist_wait_end(ls_dist *dist) {
    ls_pulse *pulse = &dist->pulse;
    ls_pulse_move(pulse);
    pulse->wait = LS_WAIT_NONE;
    pulse->waited += ls_now() - pulse->wait_began;
}

void ls_pulse_poll(ls_pulse *pulse) {
    double now = ls_now();
    if (now - pulse->polled < poll_gap_seconds)
        pulse->waited += now - pulse->polled;
    pulse->polled = now;
}

double ls_dist_waited(const ls_dist *dist) {
    return dist->pulse.waited;
}

void ls_pulse_doom(ls_pulse *pulse, int64_t exchange) {
    int64_t known = pulse->doomed;
    while (known < exchange && !atomic_compare_exchange_weak(&pulse->doomed, &known, exchange))
        continue;
}

void ls_pulse_fail(ls_pulse *pulse, const ls_error *error) {
    if (error)
        ls_pulse_doom(pulse, pulse->exchanges + 1);
    pthread_mutex_lock(&pulse->lock);
    pulse->failure = error ? *error : (ls_error){0};
    pthread_mutex_unlock(&pulse->lock);
}

bool ls_dist_is_doomed(const ls_dist *dist) {
    return dist->pulse.doomed > dist->pulse.exchanges;
}

void ls_dist_ask_stop(ls_dist *dist, int reason) {
    atomic_compare_exchange_strong(&dist->pulse.stop, &(int){0}, reason);
}

int ls_dist_stop_asked(const ls_dist *dist) {
    return dist->pulse.stop;
}

void ls_dist_on_abort(ls_dist *dist, void (*call)(void *self, const ls_error *error), void *self) {
    pthread_mutex_lock(&dist->pulse.lock);
    dist->pulse.on_abort = call;
    dist->pulse.on_abort_self = self;
    pthread_mutex_unlock(&dist->pulse.lock);
}

/* A rank on a crowded node may miss a few polls and still be waiting. */
ls_state_of_rank ls_pulse_read(const ls_dist *dist) {
    const ls_pulse *pulse = &dist->pulse;
    ls_wait wait = pulse->wait;
    bool polling = ls_now() - pulse->polled < 10 * poll_gap_seconds;
    return (ls_state_of_rank){.rank = dist->peers.rank,
                              .awaited = pulse->awaited,
                              .activity = pulse->activity,
                              .wait = !wait && polling ? LS_WAIT_DEVICE : wait,
                              .step = pulse->step,
                              .exchanges = pulse->exchanges};
}

ls_state_text ls_pulse_text(const ls_dist *dist, ls_state_of_rank state) {
    static const char *const activities[LS_ACTIVITIES] = {
        [LS_STARTING] = "starting",
        [LS_RESUMING] = "reading a checkpoint",
        [LS_OPENING_DATA] = "opening the data",
        [LS_PREPARING] = "preparing the device",
        [LS_READING_SAMPLES] = "reading samples",
        [LS_STEPPING] = "training",
        [LS_SCORING] = "evaluating",
        [LS_SAVING] = "saving",
        [LS_ENDING] = "finishing",
    };
    static const char *const waits[] = {
        [LS_WAIT_NONE] = "",
        [LS_WAIT_EXCHANGE] = ", waiting for the other ranks",
        [LS_WAIT_SUM] = ", waiting in a sum of gradients",
        [LS_WAIT_DEVICE] = ", waiting for its GPU or for a sum on it",
    };
    char step[32] = "";
    char awaited[sizeof(ls_host) + 32] = "";
    if (state.step > 0)
        snprintf(step, sizeof step, " at step %" PRId64, state.step);
    if (state.wait == LS_WAIT_SUM && state.awaited >= 0)
        snprintf(awaited, sizeof awaited, " for rank %d (%s)", state.awaited,
                 ls_dist_host(dist, state.awaited));
    ls_state_text words;
    snprintf(words.text, sizeof words.text, "%s%s%s%s", activities[state.activity], step,
             waits[state.wait], awaited);
    return words;
}
