#include "template/dockerfile/parse.h"

#include "base/alloc.h"

enum {
    MAX_INSTRUCTIONS = 10000,
    MAX_FLAGS = 1024, /* of one instruction, and so is the next */
    MAX_DOCUMENTS = 256,
};

typedef struct {
    Dockerfile *file;
    Str rest;
    unsigned line; /* the number of the last one taken */
} Parser;

static bool take_line(Parser *parser, Str *ret) {
    parser->line++;
    return str_next(&parser->rest, '\n', ret);
}

static int check_text(Str text, Error *err) {
    return str_is_utf8(text) && !str_has(text, '\0')
               ? 0
               : fail(err, -EINVAL, "this is not text; save the file as UTF-8");
}

static Str without_tabs(Str line) {
    while (str_strip_prefix(&line, STR("\t"))) {
    }
    return line;
}

void here_document_text(const HereDocument *document, Buf *out) {
    for (Str rest = str_from(document->body), line; str_next(&rest, '\n', &line);) {
        buf_append(out, document->strips_tabs ? without_tabs(line) : line);
        buf_append(out, STR("\n"));
    }
}

static int read_body(Parser *parser, HereDocument *document, Error *err) {
    Str start = parser->rest;
    for (Str line; take_line(parser, &line);) {
        if (!str_equal(document->strips_tabs ? without_tabs(line) : line, str_from(document->name)))
            continue;
        Str body = str_head(start, (size_t)(line.ptr - start.ptr));
        document->body = str_dup(body);
        return check_text(body, err);
    }
    return fail(err, -EINVAL, "the here-document has no end; add a line with nothing but %.50s",
                document->name);
}

/* Does nothing unless `word` opens a here-document: [N]<<[-]NAME. */
static int add_here_document(Parser *parser, Instruction *instruction, Str word, Error *err) {
    Str name = word;
    while (name.len > 0 && is_digit(name.ptr[0]))
        name = str_skip(name, 1);
    if (!str_strip_prefix(&name, STR("<<")))
        return 0;
    bool strips_tabs = str_strip_prefix(&name, STR("-"));
    name = str_trim(name);
    if (name.len == 0 || str_has(name, '<'))
        return 0;
    if (instruction->n_documents == MAX_DOCUMENTS)
        return fail(err, -E2BIG, "it has more than %d here-documents; use fewer", MAX_DOCUMENTS);

    _buf_ Buf plain = {};
    word_unquote(name, '\\', &plain);
    HereDocument *document = APPEND(instruction->documents, instruction->n_documents);
    *document = (HereDocument){str_dup(word), str_dup(buf_str(&plain)), .strips_tabs = strips_tabs,
                               .is_quoted = str_has(name, '"') || str_has(name, '\'')};
    return read_body(parser, document, err);
}

static int add_here_documents(Parser *parser, Instruction *instruction, Error *err) {
    const char *keyword = instruction->keyword;
    if (instruction->list || !(streq(keyword, "RUN") || streq(keyword, "COPY") || streq(keyword, "ADD")))
        return 0;
    bool is_arithmetic = false; /* in $((1 << 20)), "<<" is a shift */
    for (Str rest = str_from(instruction->rest), word; word_next(&rest, '\\', &word);) {
        TRY(is_arithmetic ? 0 : add_here_document(parser, instruction, word, err));
        is_arithmetic =
            (is_arithmetic || memmem(word.ptr, word.len, "$((", 3)) && !memmem(word.ptr, word.len, "))", 2);
    }
    return 0;
}

static void take_keyword(Str *text, Instruction *instruction) {
    _buf_ Buf keyword = {};
    size_t length = 0;
    while (length < text->len && !is_blank(text->ptr[length]))
        length++;
    buf_append_upper(&keyword, str_head(*text, length));
    STR_COPY(instruction->keyword, buf_str(&keyword));
    text_sanitize(instruction->keyword);
    *text = str_trim(str_skip(*text, length));
}

/* A bare "--" ends the flags. */
static int take_flags(Str *text, char escape, Strv *flags, Error *err) {
    for (Str word;
         str_equal(str_head(*text, 2), STR("--")) && word_next(text, escape, &word) && word.len > 2;) {
        _buf_ Buf flag = {};
        if (flags->count == MAX_FLAGS)
            return fail(err, -E2BIG, "it has more than %d flags; use fewer", MAX_FLAGS);
        word_unquote(str_skip(word, 2), escape, &flag);
        strv_add(flags, buf_str(&flag));
    }
    return 0;
}

static json_t *as_list(const char *text) {
    json_auto_t *list = NULL;
    json_parse(str_from(text), 0, &list, NULL);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return NULL;
    return json_is_array(list) ? TAKE(list) : NULL;
}

static char *trigger_text(Str line, const Instruction *instruction) {
    _buf_ Buf text = {};
    buf_append(&text, line);
    FOR_EACH_OF(document, instruction->documents, instruction->n_documents)
        buf_printf(&text, "\n%s%s", document->body, document->name);
    return str_dup(buf_str(&text));
}

static int add_instruction(Parser *parser, unsigned line, Str text, Error *err) {
    Dockerfile *file = parser->file;
    TRY(check_text(text, err));
    if (file->count == MAX_INSTRUCTIONS)
        return fail(err, -E2BIG, "there are more than %d instructions; use fewer", MAX_INSTRUCTIONS);
    Instruction *instruction = APPEND(file->instructions, file->count);
    instruction->line = line;
    take_keyword(&text, instruction);

    Str trigger = streq(instruction->keyword, "ONBUILD") ? text : STR("");
    if (trigger.len > 0)
        take_keyword(&text, instruction);
    TRY(take_flags(&text, file->escape, &instruction->flags, err));
    instruction->rest = str_dup(text);
    instruction->list = as_list(instruction->rest);
    TRY(add_here_documents(parser, instruction, err));
    instruction->trigger = trigger.len > 0 ? trigger_text(trigger, instruction) : NULL;
    return 0;
}

/* Returns 1 if the line is a parser directive. Any other line, even an unknown directive, ends them. */
static int parse_directive(Dockerfile *file, Str line, unsigned *seen, Error *err) {
    static const char *const names[] = {"syntax", "escape", "check"};
    Str name, value;
    size_t kind = 0;
    if (!str_strip_prefix(&line, STR("#")) || !str_cut(line, '=', &name, &value))
        return 0;
    while (kind < COUNT(names) && !str_equal_nocase(str_trim(name), str_from(names[kind])))
        kind++;
    value = str_trim(value);
    if (kind == COUNT(names) || value.len == 0)
        return 0;
    if (*seen >> kind & 1)
        return fail(err, -EINVAL, "the %s directive is given twice; keep one", names[kind]);
    *seen |= 1U << kind;

    if (streq(names[kind], "syntax"))
        file->syntax = str_dup(value);
    if (!streq(names[kind], "escape"))
        return 1;
    if (!str_equal(value, STR("\\")) && !str_equal(value, STR("`")))
        return fail(err, -EINVAL, "the escape must be a backslash or a backtick");
    file->escape = value.ptr[0];
    return 1;
}

/* Cuts off the escape that continues a line. One that is itself escaped does not. */
static bool strip_continuation(Str *line, char escape) {
    Str bare = str_trim(*line), mark = {&escape, 1};
    if (!str_strip_suffix(&bare, mark) || str_strip_suffix(&bare, mark))
        return false;
    line->len = (size_t)(bare.ptr - line->ptr) + bare.len;
    return true;
}

/* `*first` is the number of the line at which the current instruction or directive begins. */
static int parse_lines(Parser *parser, unsigned *first, Error *err) {
    _buf_ Buf joined = {};
    unsigned directives = 0;
    bool allows_directives = true, continues = false;
    for (Str line; take_line(parser, &line);) {
        Str bare = str_trim(line);
        *first = continues ? *first : parser->line;
        allows_directives = allows_directives && TRY(parse_directive(parser->file, bare, &directives, err));
        if (bare.len == 0 || bare.ptr[0] == '#')
            continue;

        continues = strip_continuation(&line, parser->file->escape);
        buf_append(&joined, line);
        if (continues)
            continue;
        TRY(add_instruction(parser, *first, str_trim(buf_str(&joined)), err));
        buf_clear(&joined);
    }
    Str last = str_trim(buf_str(&joined));
    return last.len > 0 ? add_instruction(parser, *first, last, err) : 0;
}

int dockerfile_parse(Str text, Dockerfile *file, Error *err) {
    unsigned line = 0;
    file->escape = '\\';
    int r = parse_lines(&(Parser){file, text}, &line, err);
    return r < 0 ? fail_context(err, r, "line %u", line) : 0;
}

void dockerfile_free(Dockerfile *file) {
    FOR_EACH_OF(instruction, file->instructions, file->count) {
        FOR_EACH_OF(document, instruction->documents, instruction->n_documents) {
            free(document->marker);
            free(document->name);
            free(document->body);
        }
        free(instruction->documents);
        strv_free(&instruction->flags);
        free(instruction->rest);
        free(instruction->trigger);
        json_decref(instruction->list);
    }
    free(file->instructions);
    free(file->syntax);
}

const char *instruction_next_flag(const Instruction *instruction, const char *name, size_t *index) {
    while (*index < instruction->flags.count) {
        Str given, value;
        bool has_value = str_cut(str_from(instruction->flags.items[(*index)++]), '=', &given, &value);
        if (str_equal(given, str_from(name)))
            return has_value ? value.ptr : "true";
    }
    return NULL;
}
