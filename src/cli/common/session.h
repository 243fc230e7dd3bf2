/* Connects one command in a sandbox to our stdin, stdout, stderr and signals. If the server restarts, the
 * session resumes by byte offset, so nothing is lost or repeated in either direction. Every call yields. */
#pragma once

#include "async/fiber.h"
#include "client/client.h"

enum {
    SESSION_RUNNING = 256 /* not an exit status */
};

/* Takes the place of our stdin, stdout and stderr. The functions return as those of stdio.h do. */
typedef struct {
    int (*read)(void *context, Buf *out);
    int (*write)(void *context, int fd, Str bytes);
    void *context;
} SessionStreams;

typedef struct {
    const char *sandbox;
    SessionStreams streams; /* optional */
    bool passes_stdin;
    bool owns;       /* the command is killed when we exit */
    bool follows;    /* we stay until the command ends */
    char pid[16];    /* empty until it has started */
    uint64_t offset; /* of the next byte of output */
    int interrupted; /* the signal that we got */
    Cond changed;
    FiberGroup helpers; /* forward stdin and signals */
} Session;

/* Runs `work`, which returns an exit status. The first SIGINT, SIGTERM or SIGHUP is forwarded to the
 * session's command. A second one, or ten more seconds, cancels the work. */
int session_run_interruptible(Session *session, int (*work)(void *, Error *), void *argument, Error *err);

/* Consumes `request`, the body of an exec call. Returns the command's exit status. */
int session_exec(Session *session, ApiClient *client, json_t *request, Error *err);

/* Shows the output of the command in `pid`, from `offset`. */
int session_watch(Session *session, ApiClient *client, Error *err);

/* These return an exit status, or SESSION_RUNNING. */
int session_on_event(Session *session, const json_t *event, Error *err);
int session_show(int fd, Str bytes, Error *err);
