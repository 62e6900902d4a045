/* Describes a network once, for one micro-batch size and mode, and compiles it to a plan. Backward
 * is derived, less whatever is frozen. A value may feed any number of layers, and a name that is
 * used again shares its parameters, which is all that unrolling a recurrence takes.
 *
 * Errors are sticky: after the first, layers do nothing and ls_graph_compile reports it. */
#ifndef LOCKSTEP_GRAPH_H
#define LOCKSTEP_GRAPH_H

#include "lockstep/batch.h"
#include "lockstep/parameters.h"
#include "lockstep/plan.h"

typedef struct ls_graph ls_graph;

typedef struct ls_shape {
    int32_t n, h, w, c;
} ls_shape;

/* An activation. The zero value stands for none. */
typedef struct ls_value {
    int id;
    ls_shape shape;
} ls_value;

typedef enum ls_mode { LS_MODE_TRAIN, LS_MODE_EVALUATE, LS_MODE_PREDICT } ls_mode;

typedef struct ls_graph_options {
    ls_mode mode;
    ls_dtype type;
    int32_t samples;
    int32_t norm_batch;      /* 0 for all of them; a captioner's images otherwise need `places` */
    const ls_stairs *stairs; /* for a captioner, unless it predicts */
    int64_t epoch;           /* decides what is frozen */
    uint64_t seed;
    bool frozen_norms_use_batch;
    bool recompute; /* backward makes cheap activations again, in place of keeping them */
} ls_graph_options;

ls_graph *ls_graph_create(ls_parameters *parameters, ls_graph_options options, ls_error *error);

/* Ends the graph's life, whether or not it succeeds. */
ls_plan *ls_graph_compile(ls_graph *graph, ls_value output, ls_error *error);

/* While on, layers belong to the teacher: forward only, as in evaluation. */
void ls_graph_set_teacher(ls_graph *graph, bool teacher);

/* Records bad input, unless an error is recorded already, and returns no value. */
ls_value ls_graph_refuse(ls_graph *graph, const char *format, ...) LS_PRINTF(2, 3);

typedef struct ls_name {
    char text[192];
} ls_name;

/* "SCOPE.PART", or "PART" in the empty scope. */
ls_name ls_graph_name(ls_graph *graph, const char *scope, const char *part);
ls_name ls_graph_numbered(ls_graph *graph, const char *scope, int number);

/* Layers. Names, shapes and first values are those of the torch.nn module of the same meaning. */

typedef struct ls_window {
    int32_t kernel, stride, padding;
} ls_window;

typedef struct ls_conv_layer {
    int32_t outputs;
    ls_window window;
    bool bias;
    bool fan_out_normal; /* start as torchvision's ResNets do */
} ls_conv_layer;

typedef struct ls_linear_layer {
    int32_t outputs;
    bool bias, head;
} ls_linear_layer;

typedef struct ls_loss_layer {
    ls_value teacher; /* optional logits */
    float smoothing, alpha, temperature;
} ls_loss_layer;

/* The normalised images. `channels` is the data's, or 3 for grey data. */
ls_value ls_graph_images(ls_graph *graph, ls_sample_shape data, int32_t channels);
ls_value ls_graph_conv(ls_graph *graph, const char *name, ls_value x, ls_conv_layer layer);
ls_value ls_graph_linear(ls_graph *graph, const char *name, ls_value x, ls_linear_layer layer);
/* relu(norm(x) + residual), where the residual and the ReLU are optional. */
ls_value ls_graph_norm(ls_graph *graph, const char *name, ls_value x, ls_value residual, bool relu);
/* relu(a + b), where b and the ReLU are optional. */
ls_value ls_graph_add(ls_graph *graph, const char *name, ls_value a, ls_value b, bool relu);
ls_value ls_graph_dropout(ls_graph *graph, ls_value x, float drop);
ls_value ls_graph_max_pool(ls_graph *graph, const char *name, ls_value x, ls_window window);
/* A kernel of 0 takes the mean of the whole map. */
ls_value ls_graph_avg_pool(ls_graph *graph, const char *name, ls_value x, ls_window window);
/* The mean over as many of each sample's pixels as the micro-batch says it has regions. */
ls_value ls_graph_region_mean(ls_graph *graph, ls_value x);
/* In PyTorch's order: channel, row, column. */
ls_value ls_graph_flatten(ls_graph *graph, const char *name, ls_value x);
/* Writes the totals, and in training starts backward. */
void ls_graph_loss(ls_graph *graph, ls_value logits, ls_loss_layer layer);

#endif
