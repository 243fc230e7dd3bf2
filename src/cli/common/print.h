/* Prints results on stdout, as tables or JSON. Control characters are removed from text meant for people,
 * since much of it comes from guests. */
#pragma once

#include "base/json.h"
#include "cli/common/args.h"
#include "client/client.h"

extern const Option json_options[];

void print_json(const json_t *value);
void print_json_line(const json_t *value);

/* Text of several lines. */
void print_lines(Str text);

/* One value as a table cell would show it. The caller frees it. */
char *display_text(const json_t *value);

/* A new string, such as "1.5G". */
json_t *readable_size(json_int_t bytes);

/* Tab-separated values, of which the first line names the columns. */
void print_table(Str table);

/* With --json the array itself; otherwise a table of those keys, in a list that ends with NULL. */
void print_list(const Args *args, const json_t *rows, const char *const *keys);

/* With --json the object itself; otherwise a line for each key. */
void print_object(const Args *args, json_t *object);

/* Prints each line of a JSON Lines response as it comes: whole with --json, or else those keys. Yields. */
int print_stream(const Args *args, ApiClient *client, const char *const *keys, Error *err);

/* Prints a "transfer" event on stderr. */
void print_transfer(const json_t *event);

/* Prints the "warnings" of an API response on stderr. */
void print_warnings(const json_t *answer);
