#include "cli/common/print.h"

#include "base/alloc.h"
#include "base/log.h"

enum {
    MAX_COLUMNS = 16
};

const Option json_options[] = {{"json", 0, NULL, "print JSON"}, {}};

void print_json(const json_t *value) {
    json_dumpf(value, stdout, JSON_INDENT(2) | JSON_ENSURE_ASCII | JSON_REAL_PRECISION(15));
    putchar('\n');
}

void print_json_line(const json_t *value) {
    json_dumpf(value, stdout, JSON_COMPACT | JSON_ENSURE_ASCII);
    putchar('\n');
}

void print_lines(Str text) {
    for (Str line; str_next(&text, '\n', &line);) {
        _free_ char *safe = str_dup(line);
        for (size_t i = 0; i < line.len; i++)
            safe[i] = (char)(safe[i] == '\t' ? ' ' : safe[i] ?: '?');
        text_sanitize(safe);
        puts(safe);
    }
}

static void append_value(Buf *out, const json_t *value) {
    if (json_is_string(value)) {
        buf_append(out, str_from(json_string_value(value)));
    } else if (json_is_array(value)) {
        for (size_t i = 0; i < json_array_size(value); i++) {
            buf_append(out, i ? STR(" ") : STR(""));
            append_value(out, json_array_get(value, i));
        }
    } else if (value && !json_is_null(value)) {
        json_append(out, value);
    } else {
        buf_append(out, STR("-"));
    }
}

char *display_text(const json_t *value) {
    _buf_ Buf out = {};
    append_value(&out, value);
    char *text = str_dup(buf_str(&out));
    text_sanitize(text);
    return text;
}

static void measure_columns(Str rows, size_t widths[MAX_COLUMNS]) {
    for (Str row, cell; str_next(&rows, '\n', &row);)
        for (size_t i = 0; i < MAX_COLUMNS && str_next(&row, '\t', &cell); i++)
            widths[i] = MAX(widths[i], cell.len);
}

static void align_row(Str row, const size_t widths[MAX_COLUMNS], bool is_heading, Buf *line) {
    bool has_more = true;
    for (size_t i = 0; i < MAX_COLUMNS && has_more; i++) {
        Str cell;
        has_more = str_cut(row, '\t', &cell, &row);
        (is_heading ? buf_append_upper : buf_append)(line, cell);
        size_t gap = has_more ? widths[i] - cell.len + 2 : 0;
        memset(buf_reserve(line, gap), ' ', gap);
        buf_commit(line, gap);
    }
    text_sanitize((char *)buf_cstr(line));
}

static void print_aligned(Str rows, bool has_heading) {
    size_t widths[MAX_COLUMNS] = {};
    _buf_ Buf line = {}, all = {};
    measure_columns(rows, widths);
    for (Str row; str_next(&rows, '\n', &row); has_heading = false, buf_clear(&line)) {
        align_row(row, widths, has_heading, &line);
        buf_append(&all, str_from(buf_cstr(&line)));
        buf_append(&all, STR("\n"));
    }
    fputs(buf_cstr(&all), stdout);
}

void print_table(Str table) {
    print_aligned(table, true);
}

static void add_cell(Buf *rows, const json_t *value, bool is_last) {
    _free_ char *text = display_text(value);
    buf_printf(rows, "%s%c", text, is_last ? '\n' : '\t');
}

static void add_row(Buf *rows, const json_t *object, const char *const *keys) {
    for (; *keys; keys++)
        add_cell(rows, json_object_get(object, *keys), !keys[1]);
}

void print_list(const Args *args, const json_t *rows, const char *const *keys) {
    if (args_get(args, "json")) {
        print_json(rows);
        return;
    }
    _buf_ Buf table = {};
    for (const char *const *key = keys; *key; key++)
        buf_printf(&table, "%s%c", *key, key[1] ? '\t' : '\n');
    for (size_t i = 0; i < json_array_size(rows); i++)
        add_row(&table, json_array_get(rows, i), keys);
    print_table(buf_str(&table));
}

void print_object(const Args *args, json_t *object) {
    if (args_get(args, "json")) {
        print_json(object);
        return;
    }
    _buf_ Buf rows = {};
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        buf_printf(&rows, "%s:\t", key);
        add_cell(&rows, value, true);
    }
    print_aligned(buf_str(&rows), false);
}

int print_stream(const Args *args, ApiClient *client, const char *const *keys, Error *err) {
    for (json_t *line; fflush(stdout) == 0 && TRY(client_read_line(client, &line, err)); json_decref(line)) {
        _buf_ Buf row = {};
        add_row(&row, line, keys);
        if (args_get(args, "json"))
            print_json_line(line);
        else
            print_aligned(buf_str(&row), false);
    }
    return 0;
}

void print_transfer(const json_t *event) {
    json_int_t done = json_integer_value(json_object_get(event, "done_bytes")),
               total = json_integer_value(json_object_get(event, "total_bytes"));
    log_line("%s %lld of %lld MiB", streq(json_text(event, "direction"), "upload") ? "stored" : "fetched",
             done / (json_int_t)MIB, (total + (json_int_t)MIB - 1) / (json_int_t)MIB);
}

void print_warnings(const json_t *answer) {
    size_t i;
    const json_t *warning;
    json_array_foreach(json_object_get(answer, "warnings"), i, warning)
        log_line("warning: %s", json_string_value(warning) ?: "");
}

json_t *readable_size(json_int_t bytes) {
    static const char units[] = "KMGT";
    const char *unit = units;
    double size = (double)bytes / KIB;
    for (; size >= KIB && unit[1]; unit++)
        size /= KIB;
    return json_sprintf("%.1f%c", size, *unit);
}
