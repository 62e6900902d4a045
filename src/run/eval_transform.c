#include "eval_transform.h"

#include "lockstep/memory.h"

#include <math.h>

/* Of each side, that scoring keeps after random resized crops: ImageNet's 224 of 256. */
static const double least_kept = 0.875;

/* Whether the first `count` transforms leave such images at the size that `crop` makes. */
static bool arrives_cropped(ls_transform_list list, int count, ls_sample_shape stored,
                            const ls_transform_settings *crop) {
    ls_sample_shape shape;
    list.count = count;
    return ls_transform_shape(list, stored, &shape, &(ls_error){0}) &&
           shape.height == crop->height && shape.width == crop->width;
}

static ls_transform_settings resize_before(const ls_transform_settings *crop) {
    double kept = fmin(1, fmax(least_kept, sqrt((crop->scale[0] + crop->scale[1]) / 2)));
    return (ls_transform_settings){
        .kind = LS_TRANSFORM_RESIZE,
        .height = llround((double)crop->height / kept),
        .width = crop->width == crop->height ? 0 : llround((double)crop->width / kept)};
}

bool ls_eval_transform_derive(ls_transform_list train, ls_sample_shape trained,
                              ls_sample_shape scored, ls_transform_list *eval, ls_error *error) {
    *eval = (ls_transform_list){ls_alloc(2 * (size_t)train.count, sizeof *eval->items, error), 0};
    for (int i = 0; eval->items && i < train.count; i++) {
        const ls_transform_settings *step = &train.items[i];
        ls_transform_settings center = {
            .kind = LS_TRANSFORM_CENTER_CROP, .height = step->height, .width = step->width};
        switch (step->kind) {
        case LS_TRANSFORM_RESIZE:
        case LS_TRANSFORM_CENTER_CROP:
            eval->items[eval->count++] = *step;
            break;
        case LS_TRANSFORM_RANDOM_CROP: /* at the image's own size it only shifts it */
            if (!arrives_cropped(train, i, trained, step))
                eval->items[eval->count++] = center;
            break;
        case LS_TRANSFORM_RANDOM_RESIZED_CROP:
            if (arrives_cropped(*eval, eval->count, scored, step))
                break;
            eval->items[eval->count++] = resize_before(step);
            eval->items[eval->count++] = center;
            break;
        case LS_TRANSFORM_RANDOM_FLIP:
            break;
        }
    }
    return eval->items != NULL;
}
