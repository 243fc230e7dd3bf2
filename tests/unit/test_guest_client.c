#include "test.h"

#include <sys/stat.h>

#include "async/conn.h"
#include "async/socket.h"
#include "base/fd.h"
#include "guest_client/command.h"
#include "guest_client/files.h"
#include "guest_client/port.h"
#include "guest_client/system.h"
#include "scripted_guest.h"

static const FileRequest some_file = {{"/tmp/a", 6}, {"user", 4}};

static void script_add_number(Buf *script, GuestMessage kind, GuestTag tag, uint64_t number) {
    _buf_ Buf fields = {};
    field_put_uint(&fields, tag, number);
    script_add(script, kind, buf_str(&fields));
}

FIBER_TEST(a_file_is_described_as_the_guest_says_but_with_numbers_that_json_can_hold) {
    FOR_EACH_CASE(200) {
        _buf_ Buf name = {}, fields = {}, script = {};
        _scripted_guest_ ScriptedGuest guest;
        _file_info_ FileInfo info = {};
        FileRequest request = some_file;
        uint64_t size = (uint64_t)any_below(UINT32_MAX) << 33 | any_below(4096);
        request.detailed = any_below(2);
        any_text(&name, 0, 300, NULL);
        field_put(&fields, TAG_NAME, buf_str(&name));
        field_put_uint(&fields, TAG_SIZE, size);
        field_put_uint(&fields, TAG_MODE, S_IFREG | 0640);
        script_add(&script, MSG_DONE, buf_str(&fields));

        assert_ok(guest_stat(scripted_guest_start(&guest, buf_str(&script)), &request, &info, NULL));
        assert_int_equal(guest.request, request.detailed ? REQ_STAT_DETAILED : REQ_STAT);
        assert_str(field_get(buf_str(&guest.fields), TAG_PATH), "/tmp/a");
        assert_str(field_get(buf_str(&guest.fields), TAG_USER), "user");
        assert_true(str_equal(info.name, buf_str(&name)));
        assert_int_equal(info.size, size & INT64_MAX);
        assert_int_equal(info.mode, S_IFREG | 0640);
    }
}

FIBER_TEST(a_guest_chooses_only_among_harmless_errors) {
    static const int cases[][2] = {
        {ENOENT, -ENOENT}, {ECONNREFUSED, ERR_PORT_CLOSED}, {ECANCELED, -EIO}, {ETIMEDOUT, -EIO}, {0, -EIO}};
    FOR_EACH(each, cases) {
        _buf_ Buf script = {};
        _scripted_guest_ ScriptedGuest guest;
        script_add_number(&script, MSG_FAILED, TAG_ERRNO, (uint64_t)(*each)[0]);
        assert_fails(guest_remove(scripted_guest_start(&guest, buf_str(&script)), &some_file, NULL),
                     (*each)[1]);
    }
}

FIBER_TEST(a_download_ends_only_with_done_and_refuses_messages_that_bring_nothing) {
    static const struct {
        const char *payload;
        GuestMessage kind;
        int result;
    } endings[] = {{"", MSG_DONE, 0}, {"", MSG_DATA, -EIO}, {"", MSG_END, -EIO}, {"x", MSG_ENTRY, -EIO}};
    FOR_EACH(ending, endings) {
        _buf_ Buf script = {};
        _scripted_guest_ ScriptedGuest guest;
        _call_ Call call = {};
        Str piece;
        script_add(&script, MSG_DATA, STR("text"));
        script_add(&script, ending->kind, str_from(ending->payload));
        assert_ok(guest_read_file(scripted_guest_start(&guest, buf_str(&script)), &some_file, &call, NULL));
        assert_int_equal(call_read(&call, &piece, NEVER, NULL), 1);
        assert_str(piece, "text");
        assert_int_equal(call_read(&call, &piece, NEVER, NULL), ending->result);
    }
}

FIBER_TEST(an_upload_stops_at_an_early_reply_and_reports_it) {
    _buf_ Buf script = {}, content = {};
    _scripted_guest_ ScriptedGuest guest;
    _call_ Call call = {};
    any_text(&content, 2 * MUX_WINDOW, 2 * MUX_WINDOW, "x");
    script_add_number(&script, MSG_FAILED, TAG_ERRNO, ENOSPC);
    Channel *channel = scripted_guest_start(&guest, buf_str(&script));
    assert_ok(guest_write_file(channel, &some_file, FILE_MODE_KEEP, NULL, &call, NULL));
    assert_int_equal(call_write(&call, buf_str(&content), NEVER, NULL), 1);
    assert_fails(guest_finish_write(&call, NULL, NEVER, NULL), -ENOSPC);
    assert_int_equal(field_get(buf_str(&guest.fields), TAG_MODE).len, 0);
}

FIBER_TEST(a_command_must_start_before_it_writes_and_its_offset_never_goes_back) {
    _buf_ Buf early = {}, backwards = {};
    script_add(&early, MSG_STDOUT, STR("x"));
    script_add_number(&backwards, MSG_STARTED, TAG_PID, 7);
    script_add(&backwards, MSG_STDOUT, STR("abc"));
    script_add_number(&backwards, MSG_GAP, TAG_OFFSET, 13);
    const struct {
        Str script;
        uint64_t offset;
    } cases[] = {{buf_str(&early), 10}, {buf_str(&backwards), 13}};
    FOR_EACH(each, cases) {
        _scripted_guest_ ScriptedGuest guest;
        _command_ Command command = {};
        CommandEvent event;
        Error err;
        int r = guest_attach(scripted_guest_start(&guest, each->script), 7, 10, 0, &command, &err);
        while (r >= 0)
            r = command_next(&command, &event, &err);
        assert_mentions(err, "not following the protocol");
        assert_int_equal(command.offset, each->offset);
    }
}

FIBER_TEST(a_port_is_read_until_it_closes_its_side) {
    _buf_ Buf script = {};
    _scripted_guest_ ScriptedGuest guest;
    _call_ Call call = {};
    Str piece;
    script_add(&script, MSG_STARTED, STR(""));
    script_add(&script, MSG_DATA, STR("hello"));
    script_add(&script, MSG_END, STR(""));
    assert_ok(guest_connect(scripted_guest_start(&guest, buf_str(&script)), 8080, &call, NULL));
    assert_int_equal(field_uint(buf_str(&guest.fields), TAG_PORT), 8080);
    assert_int_equal(guest_port_read(&call, &piece, NULL), 1);
    assert_str(piece, "hello");
    assert_int_equal(guest_port_read(&call, &piece, NULL), 0);
}

static void count_sample(void *count, const GuestSample *sample) {
    ++*(size_t *)count;
}

FIBER_TEST(a_guest_cannot_send_more_samples_than_the_limit) {
    _buf_ Buf script = {};
    _scripted_guest_ ScriptedGuest guest;
    size_t count = 0;
    for (size_t i = 0; i < GUEST_MAX_SAMPLES + 10; i++)
        script_add_number(&script, MSG_ENTRY, TAG_TIME, i);
    assert_ok(guest_list_samples(scripted_guest_start(&guest, buf_str(&script)), count_sample, &count, NULL));
    assert_int_equal(count, GUEST_MAX_SAMPLES);
}

static int host_end;

static int connect_to_test(const Vm *vm, usec_t deadline) {
    return fd_take(&host_end);
}

static int hear_two_greetings(void *unused) {
    static const VmmDriver driver = {.connect = connect_to_test, .drops_connections = true};
    int ends[2];
    TRY(unix_pair(ends));
    host_end = ends[0];
    _conn_ Conn guest = {.fd = ends[1]};
    _cleanup_(channel_free) Channel channel;
    channel_init(&channel);
    channel_start(&channel, &driver, NULL);
    for (int heard = 0; heard < 2;) {
        Frame frame;
        size_t used = frame_decode(buf_str(&guest.in), FRAME_HELLO_MARKER, FRAME_HELLO_MARKER, &frame);
        if (used > 0 ? frame.type != FRAME_HELLO : conn_fill(&guest, after(MINUTE)) <= 0)
            return -EPROTO;
        buf_consume(&guest.in, used);
        heard += used > 0;
    }
    return 0;
}

/* The repeat that comes after a whole second has padding before it. */
TEST(a_connection_that_may_have_been_dropped_is_probed_before_the_handshake_is_repeated) {
    assert_ok(fiber_main(hear_two_greetings, NULL));
}
