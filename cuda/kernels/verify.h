/* What the host needs to hold one of cuDNN's engines against a plain convolution. As in kernels.h,
 * each call only adds launches to the stream, and all pointers are to device memory. */
#ifndef LOCKSTEP_CUDA_VERIFY_H
#define LOCKSTEP_CUDA_VERIFY_H

#include "kernels.h"

#ifdef __cplusplus
extern "C" {
#endif

/* Random numbers of both signs with full mantissas, too small for any sum of their products to
 * overflow fp16. They follow from `stream` alone. */
bool ls_cuda_fill_random(const ls_cuda_matrix *matrix, uint32_t stream, const ls_cuda_lane *lane,
                         ls_error *error);

/* One element of a convolution's output. */
typedef struct ls_cuda_sample {
    int64_t index;
    double stored, exact;
    double spread; /* the root of the sum of its squared products */
} ls_cuda_sample;

/* Works out `count` of the `outputs` elements again: the first, the last, and one from each of
 * equal stretches between. Each is a sum of `terms` products. The op has no bias, and all three of
 * its tensors are of its type. */
typedef struct ls_cuda_sampling {
    int64_t outputs, terms;
    int count;
} ls_cuda_sampling;
bool ls_cuda_sample_convolution(const ls_op *op, ls_cuda_sampling sampling, ls_cuda_sample *samples,
                                const ls_cuda_lane *lane, ls_error *error);

/* Of a part of a matrix. The parts add up to the whole. */
typedef struct ls_cuda_digest {
    uint64_t hash, not_finite;
} ls_cuda_digest;
bool ls_cuda_digest_matrix(const ls_cuda_matrix *matrix, int parts, ls_cuda_digest *digests,
                           const ls_cuda_lane *lane, ls_error *error);

#ifdef __cplusplus
}
#endif

#endif
