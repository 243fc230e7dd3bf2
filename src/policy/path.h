/* The paths of requests, and the globs that rules hold them against. */
#pragma once

#include "base/buf.h"
#include "base/strv.h"
#include "http/head.h"

/* Servers differ in what they unescape, how often, and in which order they tidy a path up. This lists `path`
 * itself and whatever any of them might take it for. False if that cannot be told. */
bool path_interpretations(Str path, Strv *out);

/* False if a server might drop one of its segments, as with ".", "%2e%2e" or "%20". */
bool path_keeps_its_depth(Str path);

/* Those of its path, and of any that a header might put in its place. */
bool request_path_interpretations(const HttpHead *request, Strv *out);

/* "*" stands for any text within a segment, and the segment "**" for any number of segments. Segments are
 * compared unescaped, and a final slash does not count. */
bool path_matches_glob(Str glob, Str path, bool any_case);

/* As that, but a glob that has several readings itself, as with %2F, stands for them all. Only
 * `loosely`, in any case, does that include a reading that moves a wildcard up the tree. */
bool path_glob_covers(Str glob, Str path, bool loosely);

/* Appends a glob that matches `path` alone, and that needs no quoting in a shell or in JSON. */
void path_to_glob(Buf *out, Str path);
