/* The operations that graphs are made of. Each is a file of src/ops, with a function that applies
 * its shape rule and adds its node, and an ls_operation that tells the passes the rest. op.h says
 * what they compute. Maps are [samples][height][width][channels]. */
#ifndef LOCKSTEP_OPERATIONS_H
#define LOCKSTEP_OPERATIONS_H

#include "lockstep/graph.h"

/* The one kind that no back end sees. */
#define LS_OP_EXPAND LS_OP_KINDS

enum { LS_WORK_SIZES = 8, LS_MOST_OVERLAPS = 6 };

typedef struct ls_work {
    const char *format; /* prints the sizes */
    int32_t sizes[LS_WORK_SIZES];
    double flops; /* the textbook count */
} ls_work;

typedef struct ls_overlap {
    ls_op_kind kind;
    int result, operand; /* slots */
} ls_overlap;

/* It serves all the kinds that op.h lists for it. Every member is optional. */
typedef struct ls_operation {
    /* Emits the nodes that give the inputs their gradients. It may add outputs to the forward node,
     * for them to read. */
    void (*gradient)(ls_graph *graph, ls_node *node);
    bool loss;           /* backward starts here */
    uint32_t broadcasts; /* a bit for each slot that takes an expanded value */
    ls_work (*cost)(const ls_op *op);
    /* The element-wise function that it applies, or differentiates. */
    ls_function (*function)(const ls_op *op);
    /* If that is cheap, makes it a node that only gives its result again, and returns its slot.
     * Otherwise -1. */
    int (*again)(ls_node *node);
    /* If it sums over rows, makes `op` also cover those of `earlier`, which it was to add to. */
    bool (*merge)(ls_op *op, const ls_op *earlier);
    /* Results that may replace operands, in order of preference. */
    ls_overlap overlaps[LS_MOST_OVERLAPS];
} ls_operation;

const ls_operation *ls_operation_of(ls_op_kind kind);

const char *ls_function_name(ls_function function);
/* Whether its gradient is made from its input, and not from its output. */
bool ls_function_keeps_input(ls_function function);

typedef struct ls_window {
    int32_t kernel, stride, padding;
} ls_window;

/* The normalised images. `channels` is the data's, or 3 for grey data. */
ls_value *ls_graph_images(ls_graph *graph, ls_sample_shape data, int32_t channels);

/* Biases are optional. They and the filter are parameters. */
ls_value *ls_graph_conv(ls_graph *graph, ls_value *x, ls_value *filter, ls_value *bias,
                        ls_window window);
/* Over the last dimension, with a weight of [outputs][inputs]. */
ls_value *ls_graph_linear(ls_graph *graph, ls_value *x, ls_value *weight, ls_value *bias);
void ls_graph_linear_into(ls_graph *graph, ls_value *y, ls_value *x, ls_value *weight,
                          ls_value *bias, bool accumulate);
/* Batch norm over all but the last dimension. `name` is that of its running statistics. */
ls_value *ls_graph_norm(ls_graph *graph, const char *name, ls_value *x, ls_value *gamma,
                        ls_value *beta);

ls_value *ls_graph_add(ls_graph *graph, ls_value *a, ls_value *b);
ls_value *ls_graph_function(ls_graph *graph, ls_function function, ls_value *x);
void ls_graph_copy(ls_graph *graph, ls_value *to, ls_value *from);
ls_value *ls_graph_dropout(ls_graph *graph, ls_value *x, float drop);

ls_value *ls_graph_max_pool(ls_graph *graph, ls_value *x, ls_window window);
/* A kernel of 0 takes the mean of the whole map. */
ls_value *ls_graph_avg_pool(ls_graph *graph, ls_value *x, ls_window window);
/* The mean over as many of each sample's pixels as it has regions. x must not train. */
ls_value *ls_graph_region_mean(ls_graph *graph, ls_value *x);

/* These copy x only if no view will do. */
ls_value *ls_graph_dense(ls_graph *graph, ls_value *x);
ls_value *ls_graph_reshape(ls_graph *graph, ls_value *x, ls_shape shape);
/* So many rows that are each the parameter, in no memory of their own. */
ls_value *ls_graph_expand(ls_graph *graph, ls_value *parameter, int64_t rows);
/* `count` entries of x's first dimension, as the micro-batch's array in `index` picks them. */
ls_value *ls_graph_gather(ls_graph *graph, ls_value *x, ls_space index, int64_t count);

void ls_graph_lstm(ls_graph *graph, ls_value *gates, ls_value *before, ls_value *c, ls_value *h);
void ls_graph_gate(ls_graph *graph, ls_value *a, ls_value *b, ls_value *y, bool squash);

typedef struct ls_attention {
    ls_value *keys, *values; /* [images][regions][width] */
    bool counted;            /* images have fewer regions than that, as the micro-batch says */
    ls_value *query, *own_key, *own_value; /* the last two are optional: the sentinel's */
    ls_value *weight;                      /* expanded, with rows that no other node has */
    ls_value *result, *alpha;              /* written */
} ls_attention;

void ls_graph_attend(ls_graph *graph, ls_attention attention);

typedef struct ls_loss {
    ls_value *teacher; /* optional logits */
    float smoothing, alpha, temperature;
} ls_loss;

/* Writes the totals. */
void ls_graph_loss(ls_graph *graph, ls_value *logits, ls_loss loss);
/* Adds the doubly stochastic penalty to them. `attention` has every time step's alpha. */
void ls_graph_coverage(ls_graph *graph, ls_attention attention, float weight);
/* Lists each row's best words. Whoever runs the plan pauses after each of these to read them. */
void ls_graph_top_k(ls_graph *graph, ls_value *logits, int32_t k);

#endif
