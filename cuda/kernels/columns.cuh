/* The layout of kernels that work down the columns of a [rows][channels] matrix.
 *
 * A thread keeps one pack of channels, so that its coefficients and sums stay in registers. Along x
 * a block covers up to 512 contiguous bytes of a 16-bit row; along y it takes a strip of
 * consecutive rows, with several loads in flight a thread; along z are the groups of rows that are
 * summed apart. Sums take two kernels: each strip of blocks writes its own, and then a warp a
 * channel adds those up. */
#ifndef LOCKSTEP_CUDA_COLUMNS_CUH
#define LOCKSTEP_CUDA_COLUMNS_CUH

#include "reduce.cuh"

namespace lockstep {

/* Blocks a multiprocessor. Three leave a thread 80 registers, and with 64 bytes in flight a thread
 * they keep 48 KiB in flight, well above an H100's bandwidth times its latency. */
constexpr int RESIDENT = 3;
#define LS_COLUMN_KERNEL __global__ __launch_bounds__(THREADS, RESIDENT)

struct alignas(16) Sums {
    double first, second;

    LS_DEVICE void operator+=(const Sums &more) {
        first += more.first;
        second += more.second;
    }
};

/* Blocks are short, so that a multiprocessor that NCCL's kernels hold costs only its share of them,
 * and the last wave holds up little. Past MOST_WAVES they grow, as each leaves sums to add up. A
 * small matrix is spread thinner, over most of one wave. */
constexpr int ROWS_A_THREAD = 16;
constexpr int FEWEST_ROWS_A_THREAD = 4;
constexpr int MOST_WAVES = 8;
constexpr int MOST_GROUPS = 65535; /* of a grid along z */

/* How rows are cut into groups, and each group into strips. */
struct Cut {
    uint32_t rows, group_rows, strip_rows;
    int groups, strips, channels;
};

struct Columns {
    dim3 grid, block;
    Cut cut;

    Columns(int64_t rows, int64_t group_rows, int channels, int multiprocessors) {
        int64_t packs = ls_divide_up(channels, PACK);
        while (block.x < packs && block.x < WARP)
            block.x *= 2;
        block.y = THREADS / block.x;
        grid.x = static_cast<unsigned>(ls_divide_up(packs, block.x));
        grid.z = static_cast<unsigned>(ls_divide_up(rows, group_rows));

        int64_t wave = int64_t{multiprocessors} * RESIDENT;
        auto rows_a_thread = [&](int64_t blocks) {
            int64_t strips = ls_max(blocks / (int64_t{grid.x} * grid.z), 1);
            return ls_round_up(ls_divide_up(group_rows, strips * block.y), FEWEST_ROWS_A_THREAD);
        };
        int64_t strip_rows = block.y * ls_max(ls_min(rows_a_thread(wave * 3 / 4), ROWS_A_THREAD),
                                              rows_a_thread(wave * MOST_WAVES));
        grid.y = static_cast<unsigned>(ls_divide_up(group_rows, strip_rows));
        cut = {static_cast<uint32_t>(rows),       static_cast<uint32_t>(group_rows),
               static_cast<uint32_t>(strip_rows), static_cast<int>(grid.z),
               static_cast<int>(grid.y),          channels};
    }
    size_t sums_size() const {
        return sizeof(Sums) * grid.z * grid.y * cut.channels;
    }
};

/* The element type, and whether all packs are whole. Fixing that when compiling lets the loads of
 * several rows be issued together. */
template <class Element, bool ALL_WHOLE> struct Layout {
    using T = Element;
    static constexpr bool WHOLE = ALL_WHOLE;
};

template <class Use> bool with_layout(ls_dtype type, int channels, Use use) {
    return with_type(type, [&](auto element) {
        using T = decltype(element);
        return channels % PACK ? use(Layout<T, false>{}) : use(Layout<T, true>{});
    });
}

/* The order in which blocks take the strips. A second pass goes up, to start on the rows that the
 * first left in the L2 cache. */
enum Direction { DOWN, UP };

/* One thread's share. Past the last channel it has no rows. */
template <class L> struct Column {
    uint32_t channels, channel, group, first_row, end_row;
    Span span;

    LS_DEVICE Column(const Cut &cut, Direction direction)
        : channels(cut.channels), channel(thread_item() * PACK),
          group(direction == UP ? gridDim.z - 1 - blockIdx.z : blockIdx.z),
          span(L::WHOLE ? whole_span() : Span{row_span(channels, channel).count, false}) {
        uint32_t strip = direction == UP ? gridDim.y - 1 - blockIdx.y : blockIdx.y;
        int64_t top = int64_t{group} * cut.group_rows;
        int64_t first = top + int64_t{strip} * cut.strip_rows;
        int64_t end = ls_min(ls_min(first + cut.strip_rows, top + cut.group_rows), cut.rows);
        end_row = static_cast<uint32_t>(end);
        first_row =
            channel < channels ? static_cast<uint32_t>(ls_min(first + threadIdx.y, end)) : end_row;
    }
    LS_DEVICE bool idle() const {
        return first_row == end_row;
    }
    LS_DEVICE size_t offset(uint32_t row) const {
        return size_t{row} * channels + channel;
    }
    /* In a matrix of one byte a pack. */
    LS_DEVICE size_t mask_offset(uint32_t row) const {
        return size_t{row} * ((channels + PACK - 1) / PACK) + channel / PACK;
    }
    LS_DEVICE Floats per_channel(const float *values) const {
        return load_floats(reinterpret_cast<const F32 *>(values) + channel, span);
    }

    /* Calls use(row, fetch(row)) for each row, fetching BYTES of each tensor before using any. */
    template <int BYTES, class Fetch, class Use> LS_DEVICE void sweep(Fetch fetch, Use use) const {
        constexpr int DEPTH = L::WHOLE ? BYTES / sizeof(Pack<typename L::T>) : 1;
        uint32_t step = blockDim.y;
        for (uint32_t row = first_row; row < end_row; row += DEPTH * step) {
            decltype(fetch(row)) fetched[DEPTH];
#pragma unroll
            for (int d = 0; d < DEPTH; d++)
                if (row + d * step < end_row)
                    fetched[d] = fetch(row + d * step);
#pragma unroll
            for (int d = 0; d < DEPTH; d++)
                if (row + d * step < end_row)
                    use(row + d * step, fetched[d]);
        }
    }
};

using BlockTerms = double[PACK][THREADS + 2]; /* padded against bank conflicts */

/* Sums term(j) over the block's rows. Thread t gets the sum for the block's channel t. */
template <class Term> LS_DEVICE double down_block(BlockTerms &terms, uint32_t thread, Term term) {
    each_element([&](int j) { terms[j][thread] = term(j); });
    __syncthreads();
    double sum = 0.0;
    if (thread < blockDim.x * PACK)
        for (uint32_t row = 0; row < blockDim.y; row++)
            sum += terms[thread % PACK][row * blockDim.x + thread / PACK];
    return sum;
}

/* Writes the block's sums of first(j) and second(j) to its strip of `sums`. All threads call. */
template <class First, class Second>
static LS_DEVICE void store_sums(Sums *sums, uint32_t channels, First first, Second second) {
    __shared__ BlockTerms terms;
    uint32_t thread = threadIdx.y * blockDim.x + threadIdx.x;
    Sums block;
    block.first = down_block(terms, thread, first);
    __syncthreads();
    block.second = down_block(terms, thread, second);
    uint32_t channel = blockIdx.x * blockDim.x * PACK + thread;
    if (thread < blockDim.x * PACK && channel < channels)
        sums[(size_t{blockIdx.z} * gridDim.y + blockIdx.y) * channels + channel] = block;
}

/* Adds up the strips of the warp's channel, with a team of lanes for each group; `sums` may be
 * null, for zeros. One thread calls settle(group, its sums), and `total` is the sum of what those
 * calls return. True in the one thread that should use it. */
template <class Settle>
LS_DEVICE bool total_sums(const Sums *sums, const Cut &cut, Sums &total, Settle settle) {
    if (warp_item() >= cut.channels)
        return false;
    int team = WARP;
    while (team > 1 && WARP / team < cut.groups)
        team /= 2;
    total = {};
    for (int first = 0; first < cut.groups; first += WARP / team) {
        int group = first + warp_lane() / team;
        int strips = sums && group < cut.groups ? cut.strips : 0;
        Sums own = {};
#pragma unroll 8
        for (int strip = warp_lane() % team; strip < strips; strip += team)
            own += sums[(int64_t{group} * strips + strip) * cut.channels + warp_item()];
        for (int distance = team / 2; distance > 0; distance /= 2)
            own += {__shfl_xor_sync(0xffffffffU, own.first, distance),
                    __shfl_xor_sync(0xffffffffU, own.second, distance)};
        if (group < cut.groups && warp_lane() % team == 0)
            total += settle(group, own);
    }
    total = {across_warp(total.first), across_warp(total.second)};
    return warp_lane() == 0;
}

} // namespace lockstep

#endif
