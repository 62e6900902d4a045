#include "captions.h"

#include "lockstep/json.h"
#include "lockstep/memory.h"

#include <stdlib.h>

char *ls_caption_text(const ls_caption *caption, ls_names vocabulary, ls_error *error) {
    size_t size = 1;
    for (int32_t i = 0; i < caption->length; i++)
        size += strlen(vocabulary.items[caption->words[i]]) + 1;
    char *text = ls_alloc(size, 1, error);
    char *end = text;
    for (int32_t i = 0; text && i < caption->length; i++)
        end = stpcpy(stpcpy(end, i ? " " : ""), vocabulary.items[caption->words[i]]);
    return text;
}

static bool generate(ls_session *session, ls_deal deal, ls_supply supply, ls_caption *captions,
                     ls_error *error) {
    for (int64_t turn = 0; turn < ls_deal_count(deal); turn++) {
        ls_batch batch;
        if (!supply.next(supply.self, &batch, error) ||
            !ls_engine_generate(session->engine, &batch, captions + turn * deal.micro_batch, error))
            return false;
    }
    return true;
}

static bool add_result(ls_session *session, ls_scorer *scorer, const ls_selection *images,
                       int64_t position, const ls_caption *caption, ls_error *error) {
    ls_references references = {0};
    char *text = ls_caption_text(caption, session->splits.vocabulary, error);
    bool ok = text &&
              ls_dataset_references(images->dataset, ls_selection_index(images, position),
                                    &references, error) &&
              (ls_scorer_add(scorer, text, references.captions, error) ||
               ls_context(error, "%s", references.name));
    if (ok) {
        json_t *id =
            references.id >= 0 ? json_integer(references.id) : ls_json_text(references.name);
        ok = json_array_append_new(session->results, json_pack("{so so}", "image_id", id, "caption",
                                                               ls_json_text(text))) == 0 ||
             ls_fail(error, "out of memory");
    }
    ls_references_clear(&references);
    free(text);
    return ok;
}

/* `all` holds each rank's `share` of captions in turn. */
static bool judge(ls_session *session, const ls_selection *images, const ls_caption *all,
                  int64_t share, ls_score *score, ls_error *error) {
    int64_t size = session->workload.micro_batch;
    int64_t ranks = session->workload.ranks;
    ls_scorer *scorer = ls_scorer_create(error);
    json_decref(session->results);
    session->results = json_array();
    bool ok = scorer != NULL;
    for (int64_t position = 0; ok && position < images->samples; position++) {
        int64_t batch = position / size;
        ok =
            ls_scoring_goes_on(session, error) &&
            add_result(session, scorer, images, position,
                       &all[batch % ranks * share + batch / ranks * size + position % size], error);
    }
    ok = ok && ls_scorer_finish(scorer, score->captions, error);
    ls_scorer_destroy(scorer);
    return ok;
}

bool ls_captions_score(ls_session *session, ls_split split, ls_supply supply, ls_score *score,
                       ls_error *error) {
    const ls_workload *workload = &session->workload;
    ls_selection images = ls_selection_images(session->selections[split]);
    ls_deal deal = {
        .samples = images.samples, .micro_batch = workload->micro_batch, .ranks = workload->ranks};
    int64_t share = ls_deal_count(deal) * deal.micro_batch; /* rank 0's is the largest */
    deal.rank = workload->rank;
    ls_caption *mine = ls_alloc((size_t)share, sizeof *mine, error);
    ls_caption *all = ls_alloc((size_t)share * (size_t)deal.ranks, sizeof *all, error);
    bool ok = mine && all && generate(session, deal, supply, mine, error);
    ok = ls_dist_agree(session->dist, ok, error) && ok;
    if (ok) {
        ls_dist_gather(session->dist, mine, all, (size_t)share * sizeof *mine);
        score->images = images.samples;
        ok = ls_dist_follow(session->dist,
                            session->speaks && judge(session, &images, all, share, score, error),
                            error);
    }
    if (ok)
        ls_dist_broadcast(session->dist, score, sizeof *score);
    free(mine);
    free(all);
    return ok;
}
