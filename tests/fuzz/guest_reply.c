/* A guest's reply to a typed call. The first byte chooses the call, and the rest is the guest's script. */
#include "fuzz.h"

#include "../unit/scripted_guest.h"
#include "guest_client/command.h"
#include "guest_client/files.h"
#include "guest_client/system.h"

static void follow_command(Channel *channel) {
    _command_ Command command = {};
    CommandEvent event;
    guest_attach(channel, 1, 0, 0, &command, NULL);
    for (uint64_t offset = 0; command_next(&command, &event, &(Error){}) > 0; offset = command.offset)
        assert(command.pid > 0 && event.offset <= INT64_MAX &&
               (event.kind == COMMAND_STARTED || command.offset != offset));
}

static void watch_files(Channel *channel) {
    _call_ Call call = {};
    _file_change_ FileChange change = {};
    guest_watch(channel, &(FileRequest){}, &call, NULL);
    while (guest_watch_next(&call, &change, NEVER, &(Error){}) > 0) {
        _strv_ Strv attributes = {};
        file_info_attributes(&change.file, &attributes);
        json_decref(json_lossy(change.file.name));
        assert(change.kind <= CHANGE_OVERFLOW && change.file.size <= INT64_MAX);
    }
}

static void check_process(void *unused, const GuestProcess *process) {
    assert(process->pid <= INT32_MAX && process->argc <= PROCESS_MAX_SHOWN_ARGUMENTS);
    for (size_t i = 0; i < process->argc; i++)
        json_decref(json_lossy(process->argv[i]));
}

static void list_processes(Channel *channel) {
    guest_list_processes(channel, check_process, NULL, &(Error){});
}

static void check_sample(void *unused, const GuestSample *sample) {
    FOR_EACH(value, sample->values)
        assert(*value <= INT64_MAX);
}

static void list_samples(Channel *channel) {
    guest_list_samples(channel, check_sample, NULL, &(Error){});
}

static int run_call(void *input) {
    static void (*const calls[])(Channel *) = {follow_command, watch_files, list_processes, list_samples};
    _scripted_guest_ ScriptedGuest guest;
    Reader reader = {.rest = *(Str *)input};
    size_t choice = read_u8(&reader) % COUNT(calls);
    calls[choice](scripted_guest_start(&guest, reader.rest));
    return 0;
}

static void fuzz(Str input) {
    fiber_main(run_call, &input);
}
