#include "decode.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

enum {
    MAX_SCANS = 500,   /* encoders write about ten; a file of many more can take hours */
    COLUMN_MARGIN = 4, /* colour is interpolated from neighbours, which a cut edge lacks */
    ROWS_A_CALL = 16,
    HUFFMAN_PIXELS_A_BYTE = 8 * 64 * 4, /* a block takes a bit, and may be subsampled fourfold */
};

typedef struct reader {
    struct jpeg_decompress_struct jpeg; /* first, so that callbacks can find the rest */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf escape;
    int orientation; /* 0 until an EXIF block has been seen */
    ls_error *error;
} reader;

static _Noreturn void on_error(j_common_ptr common) {
    reader *self = (reader *)common;
    char text[JMSG_LENGTH_MAX];
    self->errors.format_message(common, text);
    switch (self->errors.msg_code) {
    case JERR_OUT_OF_MEMORY:
        ls_fail(self->error, "out of memory for a JPEG image");
        break;
    case JWRN_JPEG_EOF:
        ls_refuse(self->error, "the JPEG file is truncated");
        break;
    case JERR_BAD_PRECISION:
        ls_refuse(self->error, "%d-bit JPEG is not supported; save it with 8 bits",
                  self->jpeg.data_precision);
        break;
    case JERR_IMAGE_TOO_BIG:
        ls_refuse(self->error, "the image is above the limit of %d pixels a side",
                  LS_IMAGE_MAX_SIDE);
        break;
    default:
        ls_refuse(self->error, "the JPEG file is damaged or not supported (%s)", text);
    }
    longjmp(self->escape, 1);
}

/* After these warnings the library would make pixels up. Others, such as stray bytes between
 * markers, are common in real data and harmless. */
static void on_message(j_common_ptr common, int level) {
    int code = common->err->msg_code;
    if (level < 0 && (code == JWRN_JPEG_EOF || code == JWRN_HIT_MARKER ||
                      code == JWRN_HUFF_BAD_CODE || code == JWRN_MUST_RESYNC))
        on_error(common);
}

static void on_progress(j_common_ptr common) {
    reader *self = (reader *)common;
    if (self->jpeg.input_scan_number > MAX_SCANS) {
        ls_refuse(self->error, "the JPEG file has more than the limit of %d scans", MAX_SCANS);
        longjmp(self->escape, 1);
    }
}

static void start(reader *self, const uint8_t *data, size_t size) {
    self->jpeg.err = jpeg_std_error(&self->errors);
    self->errors.error_exit = on_error;
    self->errors.emit_message = on_message;
    jpeg_create_decompress(&self->jpeg);
    self->progress.progress_monitor = on_progress;
    self->jpeg.progress = &self->progress;
    jpeg_mem_src(&self->jpeg, data, size);
}

/* Looks at an APP1 segment where it lies. If the library saved them, a file of many would take it
 * quadratic time. */
static boolean on_app1(j_decompress_ptr jpeg) {
    static const char exif[] = "Exif\0";
    reader *self = (reader *)jpeg;
    const uint8_t *at = jpeg->src->next_input_byte;
    size_t left = jpeg->src->bytes_in_buffer;
    size_t length =
        (size_t)ls_max(2, left >= 2 ? at[0] << 8 | at[1] : 0); /* with these two bytes */
    size_t start = 2 + sizeof exif;
    if (length > left)
        ERREXIT(jpeg, JWRN_JPEG_EOF);
    if (!self->orientation && length >= start && memcmp(at + 2, exif, sizeof exif) == 0)
        self->orientation = ls_exif_orientation(at + start, length - start);
    jpeg->src->skip_input_data(jpeg, (long)length);
    return TRUE;
}

static bool read_header(reader *self, const uint8_t *data, size_t size, ls_image_header *header) {
    if (setjmp(self->escape))
        return false;
    start(self, data, size);
    jpeg_set_marker_processor(&self->jpeg, JPEG_APP0 + 1, on_app1);
    jpeg_read_header(&self->jpeg, TRUE);
    if (self->jpeg.data_precision != 8) /* version 3 of the library reads such a header */
        ERREXIT1(&self->jpeg, JERR_BAD_PRECISION, self->jpeg.data_precision);
    *header = (ls_image_header){.height = (int32_t)self->jpeg.image_height,
                                .width = (int32_t)self->jpeg.image_width,
                                .orientation = self->orientation ? self->orientation : 1,
                                .pixels_a_byte = self->jpeg.arith_code ? LS_IMAGE_MAX_PIXELS
                                                                       : HUFFMAN_PIXELS_A_BYTE,
                                .lossy = true};
    return true;
}

static bool probe(const uint8_t *data, size_t size, ls_image_header *header, ls_error *error) {
    reader self = {.error = error};
    bool ok = read_header(&self, data, size, header);
    jpeg_destroy_decompress(&self.jpeg);
    return ok;
}

/* Inks are taken to be stored inverted, as Adobe writes them and Pillow reads them. */
static void read_inks(j_decompress_ptr jpeg, ls_view view) {
    JSAMPARRAY inks =
        jpeg->mem->alloc_sarray((j_common_ptr)jpeg, JPOOL_IMAGE, 4 * jpeg->output_width, 1);
    for (int32_t y = 0; y < view.rect.height; y++) {
        jpeg_read_scanlines(jpeg, inks, 1);
        uint8_t *to = view.data + y * view.row_size;
        for (ptrdiff_t x = 0; x < view.rect.width; x++)
            for (int c = 0; c < 3; c++)
                to[3 * x + c] = (uint8_t)((inks[0][4 * x + c] * inks[0][4 * x + 3] + 127) / 255);
    }
}

static void read_colours(j_decompress_ptr jpeg, ls_view view) {
    for (int32_t y = 0; y < view.rect.height;) {
        JSAMPROW rows[ROWS_A_CALL];
        int32_t count = (int32_t)ls_min(ROWS_A_CALL, view.rect.height - y);
        for (int32_t i = 0; i < count; i++)
            rows[i] = view.data + (y + i) * view.row_size;
        y += (int32_t)jpeg_read_scanlines(jpeg, rows, (JDIMENSION)count);
    }
}

/* Rows above the part and columns beside it are only entropy-decoded; rows below it not at all. */
static ls_rect skip_to(j_decompress_ptr jpeg, ls_rect wanted) {
    JDIMENSION left = (JDIMENSION)ls_max(0, wanted.left - COLUMN_MARGIN);
    JDIMENSION width =
        (JDIMENSION)ls_min(jpeg->output_width, wanted.left + wanted.width + COLUMN_MARGIN) - left;
    jpeg_crop_scanline(jpeg, &left, &width);
    if (wanted.top > 0)
        jpeg_skip_scanlines(jpeg, (JDIMENSION)wanted.top);
    return (ls_rect){wanted.top, (int32_t)left, wanted.height, (int32_t)width};
}

static bool read_pixels(reader *self, const uint8_t *data, size_t size, ls_rect wanted,
                        ls_image *image, ls_view *view) {
    j_decompress_ptr jpeg = &self->jpeg;
    if (setjmp(self->escape))
        return false;
    start(self, data, size);
    jpeg_read_header(jpeg, TRUE);
    bool inks = jpeg->jpeg_color_space == JCS_CMYK || jpeg->jpeg_color_space == JCS_YCCK;
    jpeg->out_color_space = inks ? JCS_CMYK : JCS_EXT_RGB;
    jpeg_start_decompress(jpeg);
    /* A file with no final marker may be truncated below the part, which must be noticed. */
    bool ends_well = data[size - 2] == 0xff && data[size - 1] == JPEG_EOI;
    ls_rect rect = skip_to(jpeg, wanted);
    if (!ends_well)
        rect.height = (int32_t)jpeg->output_height - rect.top;
    if (!ls_view_reserve_rgb(view, image, rect, self->error))
        return false;
    (inks ? read_inks : read_colours)(jpeg, *view);
    return true;
}

static bool decode(const ls_image_file *file, ls_rect wanted, ls_image *image, ls_view *view,
                   ls_error *error) {
    reader self = {.error = error};
    bool ok = read_pixels(&self, file->data, file->size, wanted, image, view);
    jpeg_destroy_decompress(&self.jpeg);
    return ok;
}

const ls_codec ls_jpeg_codec = {"JPEG", probe, decode};
