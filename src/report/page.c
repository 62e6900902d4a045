/* The page that compares runs. */
#include "page.h"

void ls_page_label(FILE *stream, const ls_report *report, int run) {
    ls_markup_label(stream, run, report->runs[run].name, report->runs[run].path);
}

static void write_notes(FILE *stream, const ls_report *report) {
    bool any = false;
    for (int i = 0; i < report->input.run_count; i++) {
        for (int note = 0; note < report->runs[i].notes.count; note++) {
            fputs(any ? "<li><b>" : "<h2>Notes</h2>\n<ul>\n<li><b>", stream);
            ls_markup_text(stream, report->runs[i].name, LS_ESCAPE_HTML);
            fputs("</b>: ", stream);
            ls_markup_text(stream, report->runs[i].notes.items[note], LS_ESCAPE_HTML);
            fputs("</li>\n", stream);
            any = true;
        }
    }
    fputs(any ? "</ul>\n" : "", stream);
}

typedef struct selection {
    const ls_report *report;
    int kind;
} selection;

static ls_series series_of(const void *self, int run) {
    const selection *of = self;
    const ls_history *history = &of->report->runs[run];
    return (ls_series){.name = history->name, .curve = &history->curves[of->kind], .colour = run};
}

static void write_plot(FILE *stream, const ls_report *report, int kind) {
    ls_plot plot = {.title = report->layout.curves[kind].title,
                    .x_name = "step",
                    .axis = report->layout.curves[kind].axis,
                    .x_end = 1,
                    .series = series_of,
                    .self = &(selection){report, kind},
                    .count = report->input.run_count};
    for (int run = 0; run < plot.count; run++)
        plot.x_end = fmax(plot.x_end, report->runs[run].step);
    ls_plot_write(stream, &plot);
}

static void write_curves(FILE *stream, const ls_report *report) {
    fprintf(stream,
            "<section>\n<h2>Curves</h2>\n<p>Where points crowd, a line is their mean and its band "
            "their range.%s</p>\n<div class=\"legend\">\n",
            report->input.run_count > 1 ? " Point at a name or a line to single out its run." : "");
    for (int i = 0; i < report->input.run_count; i++)
        ls_page_label(stream, report, i);
    fputs("\n</div>\n<div class=\"plots\">\n", stream);
    for (int kind = 0; kind < report->layout.curve_count; kind++)
        write_plot(stream, report, kind);
    fputs("</div>\n</section>\n", stream);
}

void ls_report_html(const ls_report *report, FILE *stream) {
    ls_markup_begin(stream, "Lockstep report", report->input.run_count);
    fputs("<h2>Scores</h2>\n", stream);
    ls_page_scores(stream, report);
    fputs("<p>The best scores are those of one validation, which validate.best chooses. "
          "<a download=\"lockstep-report.csv\" href=\"data:text/csv;charset=utf-8,",
          stream);
    ls_page_csv(stream, report, LS_ESCAPE_CSV_IN_URL);
    fputs("\">Download as CSV</a></p>\n", stream);
    write_notes(stream, report);
    write_curves(stream, report);
    if (report->input.run_count > 1) {
        fputs("<h2>Keys that differ</h2>\n", stream);
        ls_page_differences(stream, report);
    }
    ls_markup_end(stream);
}

void ls_report_csv(const ls_report *report, FILE *stream) {
    ls_page_csv(stream, report, LS_ESCAPE_CSV);
}
