#include "template/dockerfile/parse.h"

#include "base/alloc.h"

enum {
    MAX_INSTRUCTIONS = 10000,
    MAX_WORD = 1 * MIB,
    MAX_LOOKED_UP = 4 * MAX_WORD,
    MAX_NESTING = 16,
};

static Str take_word(Str *text) {
    size_t length = 0;
    while (length < text->len && !is_blank(text->ptr[length]))
        length++;
    Str word = str_head(*text, length);
    *text = str_trim(str_skip(*text, length));
    return word;
}

static json_t *as_list(const char *text) {
    json_auto_t *list = NULL;
    json_parse(str_from(text), 0, &list, NULL);
    for (size_t i = 0; i < json_array_size(list); i++)
        if (!json_is_string(json_array_get(list, i)))
            return NULL;
    return json_is_array(list) ? TAKE(list) : NULL;
}

static int add_instruction(Dockerfile *file, unsigned line, Str text, Error *err) {
    if (!str_is_utf8(text) || str_has(text, '\0'))
        return fail(err, -EINVAL, "line %u: this is not text; save the file as UTF-8", line);
    if (file->count == MAX_INSTRUCTIONS)
        return fail(err, -E2BIG, "line %u: there are more than %d instructions; use fewer", line,
                    MAX_INSTRUCTIONS);
    Instruction *instruction = APPEND(file->instructions, file->count);
    _buf_ Buf keyword = {};
    text = str_trim(text);
    buf_append_upper(&keyword, take_word(&text));
    instruction->line = line;
    STR_COPY(instruction->keyword, buf_str(&keyword));
    while (str_strip_prefix(&text, STR("--")))
        strv_add(&instruction->flags, take_word(&text));
    instruction->rest = str_dup(text);
    instruction->list = as_list(instruction->rest);
    return 0;
}

/* Returns 1 if the line is a parser directive. Those come first, even before comments and blank lines. Only
 * `escape` has any effect. */
static int parse_directive(Dockerfile *file, unsigned number, Str line, Error *err) {
    Str name, value;
    if (!str_strip_prefix(&line, STR("#")) || !str_cut(line, '=', &name, &value) ||
        !str_is_word(str_trim(name), ""))
        return 0;
    value = str_trim(value);
    if (!str_equal_nocase(str_trim(name), STR("escape")))
        return 1;
    if (!str_equal(value, STR("\\")) && !str_equal(value, STR("`")))
        return fail(err, -EINVAL, "line %u: the escape must be a backslash or a backtick", number);
    file->escape = value.ptr[0];
    return 1;
}

int dockerfile_parse(Str text, Dockerfile *file, Error *err) {
    _buf_ Buf joined = {};
    unsigned number = 0, first = 0;
    bool allows_directives = true;
    file->escape = '\\';
    for (Str line; str_next(&text, '\n', &line);) {
        number++;
        Str bare = str_trim(line);
        allows_directives = allows_directives && TRY(parse_directive(file, number, bare, err));
        if (bare.len == 0 || bare.ptr[0] == '#')
            continue;

        bool continues = bare.ptr[bare.len - 1] == file->escape;
        first = first ?: number;
        buf_append(&joined, continues ? (Str){line.ptr, (size_t)(bare.ptr - line.ptr) + bare.len - 1} : line);
        if (continues)
            continue;
        TRY(add_instruction(file, first, buf_str(&joined), err));
        buf_clear(&joined);
        first = 0;
    }
    return str_trim(buf_str(&joined)).len > 0 ? add_instruction(file, first, buf_str(&joined), err) : 0;
}

void dockerfile_free(Dockerfile *file) {
    FOR_EACH_OF(instruction, file->instructions, file->count) {
        strv_free(&instruction->flags);
        free(instruction->rest);
        json_decref(instruction->list);
    }
    free(file->instructions);
}

void words_split(Str text, char escape, Strv *out) {
    for (size_t end; (text = str_trim(text)).len > 0; text = str_skip(text, end)) {
        char quote = 0;
        for (end = 0; end < text.len && (quote || !is_blank(text.ptr[end])); end++) {
            char c = text.ptr[end];
            if (c == escape && quote != '\'')
                end++;
            else if (quote ? c == quote : c == '"' || c == '\'')
                quote = (char)(quote ? 0 : c);
        }
        strv_add(out, str_head(text, end));
    }
}

typedef struct {
    Str rest;
    char escape;
    const json_t *variables;
    unsigned depth;
    Error *err;
    size_t looked_up; /* bytes of values, used or not */
} Expansion;

static char take_char(Expansion *expansion) {
    char c = (char)(expansion->rest.len ? expansion->rest.ptr[0] : 0);
    expansion->rest = str_skip(expansion->rest, 1);
    return c;
}

static void put_char(Buf *out, char c) {
    buf_append(out, (Str){&c, c != 0});
}

static int expand_until(Expansion *expansion, char end, Buf *out);

/* ${NAME-word}, ${NAME+word} and ${NAME?word}. With a colon, an empty variable counts as one that is not set.
 */
static int apply_modifier(Expansion *expansion, Str name, const char *value, Buf *out) {
    _buf_ Buf word = {};
    bool is_set = str_strip_prefix(&expansion->rest, STR(":")) ? value && *value : value != NULL;
    char modifier = take_char(expansion);
    if (!modifier || !strchr("-+?", modifier) || ++expansion->depth > MAX_NESTING)
        return fail(expansion->err, -EINVAL, "that form of ${%.*s} is not supported; use :-, :+ or :?",
                    STR_ARG(name));
    TRY(expand_until(expansion, '}', &word));
    expansion->depth--;
    if (modifier == '?' && !is_set)
        return fail(expansion->err, -EINVAL, "%.*s is not set: %.200s", STR_ARG(name), buf_cstr(&word));
    buf_append(out, (modifier == '+') == is_set ? buf_str(&word) : str_from(is_set ? value : NULL));
    return 0;
}

static int expand_variable(Expansion *expansion, Buf *out) {
    bool has_braces = str_strip_prefix(&expansion->rest, STR("{"));
    Str name = str_head(expansion->rest, 0);
    while (name.len < expansion->rest.len && (is_alnum(name.ptr[name.len]) || name.ptr[name.len] == '_'))
        name.len++;
    expansion->rest = str_skip(expansion->rest, name.len);
    const char *value = json_string_value(json_object_getn(expansion->variables, name.ptr, name.len));
    if ((expansion->looked_up += str_from(value).len) > MAX_LOOKED_UP)
        return fail(expansion->err, -E2BIG, "a word grows beyond 1 MiB; shorten it");
    if (has_braces && !str_strip_prefix(&expansion->rest, STR("}")))
        return apply_modifier(expansion, name, value, out);
    buf_append(out, name.len > 0 || has_braces ? str_from(value) : STR("$"));
    return 0;
}

/* Within double quotes an escape counts only before what is special there, and within single ones nothing is.
 */
static int expand_until(Expansion *expansion, char end, Buf *out) {
    for (char c; (c = take_char(expansion)) != end;) {
        const char *next = expansion->rest.len ? expansion->rest.ptr : "";
        if (c == 0 || buf_len(out) > MAX_WORD)
            return c ? fail(expansion->err, -E2BIG, "a word grows beyond 1 MiB; shorten it")
                     : fail(expansion->err, -EINVAL, "a closing %c is missing; add it", end);
        if (end != '\'' && c == '$')
            TRY(expand_variable(expansion, out));
        else if (end != '\'' && c == expansion->escape &&
                 (end != '"' || *next == '"' || *next == '$' || *next == c))
            put_char(out, take_char(expansion));
        else if (end != '\'' && end != '"' && (c == '"' || c == '\''))
            TRY(expand_until(expansion, c, out));
        else
            put_char(out, c);
    }
    return 0;
}

int word_expand(Str word, char escape, const json_t *variables, Buf *out, Error *err) {
    Expansion expansion = {word, escape, variables, 0, err};
    TRY(expand_until(&expansion, 0, out));
    return (int)expansion.looked_up;
}
