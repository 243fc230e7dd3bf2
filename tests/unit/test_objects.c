/* What a home owns in a store, against a mover that keeps its objects in memory. */
#include "test.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "base/home.h"
#include "protocol/mover.h"
#include "protocol/rpc.h"
#include "store/layout.h"
#include "store/objects.h"

static struct {
    json_t *objects;
    bool loses_answers;
    size_t puts, most_puts; /* under way */
    Cond *gate, changed;
} mover;

static const Config in_home = {}, with_store = {.store.location = "/store"};

static int put(void *context, Message *request, Message *reply, Error *err) {
    _buf_ Buf bytes = {};
    mover.puts++;
    mover.most_puts = MAX(mover.most_puts, mover.puts);
    cond_broadcast(&mover.changed);
    int r = mover.gate ? cond_wait(mover.gate, NEVER) : 0;
    mover.puts--;
    cond_broadcast(&mover.changed);
    TRY(r ?: read_file(AT_FDCWD, fd_path(request->fds[0]).text, KIB, &bytes));
    json_object_set_new(mover.objects, json_text(request->body, "name"), json_string(buf_cstr(&bytes)));
    return mover.loses_answers ? ERR_UNAVAILABLE : 0;
}

static int get(void *context, Message *request, Message *reply, Error *err) {
    const char *bytes = json_text(mover.objects, json_text(request->body, "name"));
    TRY(*bytes ? write_file(AT_FDCWD, "fetched", str_from(bytes), 0600) : -ENODATA);
    message_add_fd(reply, open_at(AT_FDCWD, "fetched", O_RDONLY, 0));
    return unlink("fetched");
}

static int remove_object(void *context, Message *request, Message *reply, Error *err) {
    json_object_del(mover.objects, json_text(request->body, "name"));
    cond_broadcast(&mover.changed);
    return 0;
}

static int list(void *context, Message *request, Message *reply, Error *err) {
    json_t *names = json_array(), *bytes;
    const char *name;
    json_object_foreach(mover.objects, name, bytes)
        json_array_append_new(names, json_string(name));
    reply->body = json_pack("{so}", "names", names);
    return 0;
}

static void serve_call(void *context, int fd) {
    static const RpcMethod methods[] = {
        {"put", put}, {"get", get}, {"remove", remove_object}, {"list", list}, {}};
    rpc_serve(fd, &(RpcProtocol){"the server", methods, MESSAGE_SMALL}, NULL);
}

static void run_mover(void *listener) {
    _group_ FiberGroup calls = {};
    socket_serve(*(int *)listener, &calls, 100, serve_call, NULL);
}

static int run_scenario(void *scenario) {
    struct sockaddr address = {AF_UNIX, "mover.sock"};
    enter_scratch_folder();
    assert_ok(make_folders(HOME_STATE, 0700) ?: make_folders(HOME_RUN, 0700));
    _close_ int listener = socket(AF_UNIX, SOCK_STREAM | SOCK_NONBLOCK, 0);
    assert_ok(bind(listener, &address, sizeof(address)) ?: listen(listener, SOMAXCONN));
    assert_ok(link(address.sa_data, HOME_MOVER_SOCKET));
    json_auto_t *objects = json_object();
    mover = (__typeof__(mover)){objects};
    _group_ FiberGroup group = {};
    fiber_spawn(&group, run_mover, &listener);
    (*(void (**)(void))scenario)();

    /* Other tests expect no store. */
    objects_close();
    assert_ok(remove_tree(AT_FDCWD, STATE_OBJECTS));
    return objects_open(&in_home, NULL);
}

#define STORE_TEST(name)                                        \
    static void name##_scenario(void);                          \
    TEST(name) {                                                \
        void (*scenario)(void) = name##_scenario;               \
        assert_ok(fiber_main(run_scenario, (void *)&scenario)); \
    }                                                           \
    static void name##_scenario(void)

#define ID(number) (&(ObjectId){{number}})
#define NAME_OF_1 "01000000000000000000000000000000"
#define NAME_OF_2 "02000000000000000000000000000000"

static void restart(const Config *config) {
    objects_close();
    assert_ok(objects_open(config, NULL));
}

static bool is_stored(const char *name) {
    return json_object_get(mover.objects, name);
}

/* The first folder stays, so that the second cannot get its inode. */
static void become_a_copy(void) {
    _strv_ Strv names = {};
    objects_close();
    assert_ok(rename(STATE_OBJECTS, "original") ?: make_folder(AT_FDCWD, STATE_OBJECTS, 0700));
    assert_ok(list_folder(AT_FDCWD, "original", &names));
    FOR_EACH_OF(name, names.items, names.count) {
        _buf_ Buf from = {}, to = {};
        buf_printf(&from, "original/%s", *name);
        buf_printf(&to, STATE_OBJECTS "/%s", *name);
        assert_ok(copy_file(buf_cstr(&from), buf_cstr(&to), 0600));
    }
}

STORE_TEST(a_put_that_fails_is_not_owned_and_is_cleaned_up) {
    restart(&with_store);
    assert_ok(object_put(ID(1), STR("one"), NULL));
    mover.loses_answers = true;
    assert_fails(object_put(ID(2), STR("two"), NULL), ERR_UNAVAILABLE);
    assert_true(object_is_owned(ID(1)) && !object_is_owned(ID(2)) && is_stored(NAME_OF_2));

    restart(&with_store);
    while (is_stored(NAME_OF_2))
        assert_ok(cond_wait(&mover.changed, NEVER));
    assert_true(is_stored(NAME_OF_1));
}

STORE_TEST(a_copy_owns_the_stores_objects_only_once_it_takes_over) {
    char bytes[3];
    restart(&with_store);
    assert_ok(object_put(ID(1), STR("one"), NULL));
    become_a_copy();
    restart(&with_store);
    assert_ok(object_get(ID(1), 0, sizeof(bytes), bytes, NULL) ?: object_remove(ID(1), NULL));
    assert_true(!object_is_owned(ID(1)) && is_stored(NAME_OF_1));

    assert_ok(objects_take_over(NULL));
    assert_true(object_is_owned(ID(1)));
    assert_ok(object_remove(ID(1), NULL));
    assert_false(is_stored(NAME_OF_1));
    assert_fails(object_get(ID(1), 0, sizeof(bytes), bytes, NULL), ERR_DAMAGED);
}

STORE_TEST(a_copy_keeps_in_its_home_an_object_that_the_original_may_publish_and_delete) {
    restart(&in_home);
    assert_ok(object_put(ID(1), STR("one"), NULL));
    become_a_copy();
    restart(&in_home);
    assert_ok(object_put(ID(2), STR("two"), NULL));
    restart(&with_store);
    assert_ok(object_publish(ID(1), NULL) ?: object_publish(ID(2), NULL));
    assert_true(!object_is_owned(ID(1)) && !is_stored(NAME_OF_1) && is_stored(NAME_OF_2));
    assert_ok(object_get(ID(1), 0, 3, (char[3]){}, NULL));

    json_object_set(mover.objects, NAME_OF_1, json_object_get(mover.objects, NAME_OF_2)); /* the original's */
    assert_ok(object_remove(ID(1), NULL) ?: object_remove(ID(2), NULL));
    assert_true(is_stored(NAME_OF_1) && !is_stored(NAME_OF_2));
}

STORE_TEST(a_store_without_the_homes_label_is_not_taken_for_damage_or_written_to) {
    Error err;
    restart(&with_store);
    assert_ok(object_put(ID(1), STR("one"), NULL));
    json_object_clear(mover.objects);
    assert_fails(object_get(ID(1), 0, 1, &(char){0}, &err), ERR_UNAVAILABLE);
    assert_mentions(err, "does not hold this home's saves");
    assert_fails(object_put(ID(2), STR("two"), NULL), ERR_UNAVAILABLE);
    assert_int_equal(json_object_size(mover.objects), 0);

    restart(&in_home);
    assert_false(object_is_owned(ID(1)));
    assert_fails(object_remove(ID(1), NULL), ERR_UNAVAILABLE);
    restart(&with_store);
    assert_true(object_is_owned(ID(1)));
}

static void put_until_cancelled(void *next) {
    ObjectId id = {{++*(uint8_t *)next}};
    assert_fails(object_put(&id, STR("bytes"), NULL), -ECANCELED);
    assert_false(object_is_owned(&id));
}

STORE_TEST(puts_take_turns_and_can_be_cancelled) {
    Cond gate = {};
    FiberGroup callers = {};
    uint8_t next = 1;
    restart(&with_store);
    assert_ok(object_put(ID(1), STR("one"), NULL));
    mover.gate = &gate;
    for (int i = 0; i < 3 * MOVER_MAX_TRANSFERS; i++)
        fiber_spawn(&callers, put_until_cancelled, &next);
    while (mover.puts < MOVER_MAX_TRANSFERS)
        assert_ok(cond_wait(&mover.changed, NEVER));
    fiber_group_stop(&callers);
    while (mover.puts > 0)
        assert_ok(cond_wait(&mover.changed, NEVER));
    assert_int_equal(mover.most_puts, MOVER_MAX_TRANSFERS);
    mover.gate = NULL;
}
