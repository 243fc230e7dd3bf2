#include "cli/print.h"

#include <ctype.h>

#include "base/alloc.h"
#include "base/log.h"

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

static void print_cells(const Strv *cells, size_t columns) {
    _free_ size_t *widths = xcalloc(columns, sizeof(size_t));
    for (size_t i = 0; i < cells->count; i++)
        widths[i % columns] = MAX(widths[i % columns], strlen(cells->items[i]));
    for (size_t i = 0; i < cells->count; i++) {
        if ((i + 1) % columns == 0)
            puts(cells->items[i]);
        else
            printf("%-*s  ", (int)widths[i % columns], cells->items[i]);
    }
}

static void add_cell(Strv *cells, const json_t *value) {
    _free_ char *text = display_text(value);
    STRV_ADD(cells, text);
}

void print_list(const Args *args, const json_t *rows, const char *const *keys) {
    if (args_get(args, "json")) {
        print_json(rows);
        return;
    }
    _strv_ Strv cells = {};
    strv_extend(&cells, keys);
    size_t columns = cells.count;
    for (size_t i = 0; i < columns; i++)
        for (char *c = cells.items[i]; *c; c++)
            *c = (char)toupper(*c);
    for (size_t row = 0; row < json_array_size(rows); row++)
        for (size_t i = 0; i < columns; i++)
            add_cell(&cells, json_object_get(json_array_get(rows, row), keys[i]));
    print_cells(&cells, columns);
}

void print_object(const Args *args, json_t *object) {
    if (args_get(args, "json")) {
        print_json(object);
        return;
    }
    _strv_ Strv cells = {};
    const char *key;
    json_t *value;
    json_object_foreach(object, key, value) {
        strv_addf(&cells, "%s:", key);
        add_cell(&cells, value);
    }
    print_cells(&cells, 2);
}

int print_stream(const Args *args, ApiClient *client, const char *const *keys, Error *err) {
    for (json_t *line; fflush(stdout) == 0 && TRY(client_read_line(client, &line, err)); json_decref(line)) {
        _strv_ Strv cells = {};
        for (const char *const *key = keys; *key; key++)
            add_cell(&cells, json_object_get(line, *key));
        if (args_get(args, "json"))
            print_json_line(line);
        else
            print_cells(&cells, cells.count);
    }
    return 0;
}

void print_warnings(const json_t *answer) {
    size_t i;
    const json_t *warning;
    json_array_foreach(json_object_get(answer, "warnings"), i, warning)
        log_line("warning: %s", json_string_value(warning) ?: "");
}
