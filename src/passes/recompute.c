/* Backward needs a batch norm's input, so its output need not be kept as well: one pass makes it
 * again, just before it is read. So too for a residual block's sum, which takes the sums before it
 * back to the last shortcut that has a norm of its own. No bit changes. */
#include "passes.h"

typedef struct activation {
    bool at_hand;         /* backward can read it, or make it, without anything more being kept */
    const ls_node *maker; /* NULL unless it is to be made again */
    ls_value *again;      /* where it has been */
} activation;

/* Returns the slot of the result, which is left empty, or -1. */
static int repeat(const ls_node *maker, ls_node *node) {
    const ls_operation *operation = ls_operation_of(maker->op.kind);
    *node = *maker;
    int slot = operation->again ? operation->again(node) : -1;
    memset((void *)node->out, 0, sizeof node->out);
    node->backward = true;
    return slot;
}

static void choose(const ls_graph *graph, ls_nodes nodes, activation *all) {
    for (int i = 0; i < graph->storage_count; i++) {
        const ls_value_storage *storage = graph->storages[i];
        all[i].at_hand = storage->home.space != LS_SPACE_ARENA || storage->last >= nodes.count ||
                         nodes.items[storage->last].backward;
    }
    for (int at = 0; at < nodes.count && !nodes.items[at].backward; at++) {
        ls_node node;
        int result = repeat(&nodes.items[at], &node);
        const ls_value *y = result < 0 ? NULL : nodes.items[at].out[result];
        bool possible = y && y->storage->writes == 1 && ls_value_is_whole(y) &&
                        y->storage != graph->output->storage;
        for (int slot = 0; possible && slot < LS_OP_ARGS; slot++)
            possible = !node.in[slot] || all[node.in[slot]->storage->id].at_hand;
        if (possible)
            all[y->storage->id] = (activation){.at_hand = true, .maker = &nodes.items[at]};
    }
}

/* Has the node read what is made again, and first makes whatever of that is still missing. */
static void redirect(ls_graph *graph, activation *all, ls_node *node) {
    for (int slot = 0; slot < LS_OP_ARGS; slot++) {
        const ls_value *x = node->in[slot];
        activation *one = x ? &all[x->storage->id] : NULL;
        if (!one || !one->maker)
            continue;
        if (!one->again) {
            ls_node again;
            int result = repeat(one->maker, &again);
            redirect(graph, all, &again);
            one->again = ls_graph_apply(graph, again, result, x->storage->whole->shape);
        }
        ls_value view = *x;
        view.storage = one->again->storage;
        node->in[slot] = ls_graph_view(graph, view);
    }
}

void ls_graph_recompute(ls_graph *graph) {
    activation *all = graph->options.recompute
                          ? ls_graph_alloc(graph, (size_t)graph->storage_count, sizeof *all)
                          : NULL;
    if (!all)
        return;
    ls_graph_survey(graph);
    ls_nodes old = ls_graph_take(graph);
    choose(graph, old, all);
    for (int at = 0; at < old.count; at++) {
        if (old.items[at].backward)
            redirect(graph, all, &old.items[at]);
        ls_graph_emit(graph, &old.items[at]);
    }
    free(old.items);
    free(all);
}
