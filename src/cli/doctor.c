#include "commands.h"

#include "lockstep/checkup.h"

/* With no recipe, every key has its default. */
static bool assume_defaults(ls_session *session, ls_dist *dist, ls_error *error) {
    static const char text[] = "model: {name: resnet18}";
    *session = (ls_session){.dist = dist, .speaks = ls_dist_rank(dist) == 0};
    session->recipe = ls_recipe_parse("defaults", text, sizeof text - 1, (ls_names){0}, error);
    if (session->recipe) {
        session->settings = ls_recipe_settings(session->recipe);
        session->task = ls_task_of(session->settings);
        session->resolved = ls_resolved_start(session->settings);
    }
    return ls_dist_agree(dist, session->recipe != NULL, error);
}

static bool run(const ls_arguments *arguments, ls_dist *dist, ls_error *error) {
    ls_session session = {0};
    bool of_recipe = arguments->count > 0;
    bool ok = (of_recipe ? ls_session_read(&session, dist, arguments->operands[0],
                                           ls_overrides(arguments), error)
                         : assume_defaults(&session, dist, error)) &&
              ls_checkup_run(&session, of_recipe, error);
    ls_session_close(&session);
    return ok;
}

const ls_command ls_command_doctor = {
    .name = "doctor",
    .operands = "[RECIPE [key.path=value ...]]",
    .summary = "Check ranks, binding, GPUs and network, and a recipe's files, memory and disk.",
    .details = "Launch it exactly as you would launch `train`. It takes under a minute and leaves\n"
               "nothing behind. The status is 1 if it finds a fault; warnings do not count.",
    .most = -1,
    .run = run,
};
