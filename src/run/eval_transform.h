#ifndef LOCKSTEP_RUN_EVAL_TRANSFORM_H
#define LOCKSTEP_RUN_EVAL_TRANSFORM_H

#include "lockstep/transform.h"

/* What shows a model the images of shape `scored` as the transforms `train` showed it those of
 * shape `trained`, without their randomness. Either shape is 0 x 0 if sizes vary. free() the items,
 * which are not NULL on success. */
bool ls_eval_transform_derive(ls_transform_list train, ls_sample_shape trained,
                              ls_sample_shape scored, ls_transform_list *eval, ls_error *error);

#endif
