#include "decode.h"

#include <errno.h>

#include <webp/decode.h>
#include <webp/demux.h>

/* The file's first frame, which in an animation may cover only a part of the canvas. */
typedef struct frame {
    ls_image_header canvas;
    ls_rect rect;
    WebPData coded;
} frame;

static int orientation_of(const WebPDemuxer *demuxer) {
    static const char prefix[] = "Exif\0"; /* which some programs keep from JPEG */
    WebPChunkIterator chunks;
    if (!WebPDemuxGetChunk(demuxer, "EXIF", 1, &chunks))
        return 1;
    WebPData exif = chunks.chunk;
    WebPDemuxReleaseChunkIterator(&chunks);
    bool prefixed = exif.size >= sizeof prefix && memcmp(exif.bytes, prefix, sizeof prefix) == 0;
    size_t start = prefixed ? sizeof prefix : 0;
    return exif.size ? ls_exif_orientation(exif.bytes + start, exif.size - start) : 1;
}

static bool find_frame(const uint8_t *data, size_t size, frame *first, ls_error *error) {
    enum { LOSSY = 1 };
    WebPDemuxState state;
    WebPDemuxer *demuxer = WebPDemuxPartial(&(WebPData){data, size}, &state);
    WebPIterator frames;
    WebPBitstreamFeatures features;
    bool ok =
        state == WEBP_DEMUX_DONE && WebPDemuxGetFrame(demuxer, 1, &frames) &&
        WebPGetFeatures(frames.fragment.bytes, frames.fragment.size, &features) == VP8_STATUS_OK;
    if (ok) {
        *first = (frame){
            .canvas = {.height = (int32_t)WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_HEIGHT),
                       .width = (int32_t)WebPDemuxGetI(demuxer, WEBP_FF_CANVAS_WIDTH),
                       .orientation = orientation_of(demuxer),
                       .pixels_a_byte = LS_IMAGE_MAX_PIXELS,
                       .lossy = features.format == LOSSY},
            .rect = {frames.y_offset, frames.x_offset, frames.height, frames.width},
            .coded = frames.fragment,
        };
        WebPDemuxReleaseIterator(&frames);
    }
    WebPDemuxDelete(demuxer);
    bool cut = state == WEBP_DEMUX_PARSING_HEADER || state == WEBP_DEMUX_PARSED_HEADER;
    return ok || ls_refuse(error, "the WebP file is %s", cut ? "truncated" : "damaged");
}

static bool probe(const uint8_t *data, size_t size, ls_image_header *header, ls_error *error) {
    frame first;
    if (!find_frame(data, size, &first, error))
        return false;
    *header = first.canvas;
    return true;
}

/* The library's cropping would change the colours at the part's edges, so all is decoded. */
static bool decode(const ls_image_file *file, ls_rect wanted, ls_image *image, ls_view *view,
                   ls_error *error) {
    (void)wanted;
    frame first;
    if (!find_frame(file->data, file->size, &first, error))
        return false;
    ls_rect canvas = {.height = first.canvas.height, .width = first.canvas.width};
    if (!ls_view_reserve_rgb(view, image, canvas, error))
        return false;
    uint8_t *end = ls_view_at(*view, canvas.height, 0);
    if (memcmp(&first.rect, &canvas, sizeof canvas) != 0)
        memset(view->data, 0, (size_t)(end - view->data));
    uint8_t *corner = ls_view_at(*view, first.rect.top, first.rect.left);
    WebPDecoderConfig config;
    if (!WebPInitDecoderConfig(&config))
        return ls_fail(error, "libwebp is not the version that Lockstep was built with");
    config.output.colorspace = MODE_RGB;
    config.output.is_external_memory = 1;
    config.output.u.RGBA = (WebPRGBABuffer){corner, (int)view->row_size, (size_t)(end - corner)};
    errno = 0;
    VP8StatusCode status = WebPDecode(first.coded.bytes, first.coded.size, &config);
    WebPFreeDecBuffer(&config.output);
    if (status == VP8_STATUS_OUT_OF_MEMORY && errno == ENOMEM) /* it says so of damaged alpha too */
        return ls_fail(error, "out of memory for a WebP image");
    return status == VP8_STATUS_OK || ls_refuse(error, "the WebP file is damaged");
}

const ls_codec ls_webp_codec = {"WebP", probe, decode};
