/* Request paths, and the globs in rules that match them. No I/O.
 *
 * Servers differ in what they unescape, how many times, and in which order they normalize a path. One
 * server takes /a/%2e%2e/b for a file under /a, and another for /b. Each such result is an interpretation
 * of the path. The gateway forwards a path unchanged, so a request is allowed only if every interpretation
 * is. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"
#include "http/head.h"

/* Appends `path` itself, and then its other interpretations. Returns false if there are too many, or if
 * the path does not decode to UTF-8. */
bool path_interpretations(Str path, Strv *out);

/* False if a server might drop one of its segments, as with ".", "%2e%2e" or "%20". */
bool path_keeps_its_depth(Str path);

/* The same for the request's path, and for any path that a header might override it with. */
bool request_path_interpretations(const HttpHead *request, Strv *out);

/* "*" stands for any text within a segment, and the segment "**" for any number of segments. Segments are
 * compared unescaped, and a final slash does not count. */
bool path_matches_glob(Str glob, Str path, bool any_case);

/* Like path_matches_glob(), but a glob that has several interpretations itself, as with %2F, matches by
 * any of them. `loosely` ignores case, and includes interpretations that move a wildcard up the tree. */
bool path_glob_covers(Str glob, Str path, bool loosely);

/* Appends a glob that matches `path` alone, and that needs no quoting in a shell or in JSON. */
void path_to_glob(Buf *out, Str path);
