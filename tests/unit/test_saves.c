#include "test.h"

#include <unistd.h>

#include "base/fd.h"
#include "base/fs.h"
#include "store/pack.h"
#include "store/save.h"
#include "vmm/platform.h"

static const uint8_t key[PACK_KEY_SIZE] = {1, 2, 3};

static int new_file(const char *name, uint64_t size) {
    int file = open_at(AT_FDCWD, name, O_RDWR | O_CREAT | O_TRUNC, 0600);
    assert_ok(ftruncate(file, (off_t)size));
    return file;
}

/* Writes whole pages, some of them zeroes, to the file and to `model` alike. Many are at a window's edge. */
static void scribble(int file, Buf *model) {
    size_t pages = (buf_len(model) + SPARSE_PAGE - 1) / SPARSE_PAGE;
    for (size_t count = any_below(12); count > 0; count--) {
        size_t page =
            (any_below(2) ? any_below(pages) : any_below(4) * WINDOW_PAGES + pages - any_below(2)) % pages;
        size_t offset = page * SPARSE_PAGE, length = MIN(SPARSE_PAGE, buf_len(model) - offset);
        _buf_ Buf bytes = {};
        any_text(&bytes, length, length, NULL);
        memcpy(model->data + offset, buf_str(&bytes).ptr, length);
        if (any_below(4) == 0)
            memset(model->data + offset, 0, length);
        assert_ok(write_all_at(file, (Str){model->data + offset, length}, offset));
    }
}

static Buf zeroes(size_t size) {
    Buf model = {};
    memset(buf_reserve(&model, size), 0, size);
    buf_commit(&model, size);
    return model;
}

static void assert_holds(int file, const Buf *model) {
    _buf_ Buf found = zeroes(buf_len(model));
    assert_int_equal(layers_of(file).size, buf_len(model));
    assert_ok(read_all_at(file, found.data, buf_len(model), 0));
    assert_true(str_equal(buf_str(&found), buf_str(model)));
}

static int unpack(const Pack *pack, uint64_t size) {
    _close_ int out = new_file("out", 0);
    return pack_read(pack, size, out);
}

TEST(a_pack_gives_back_what_its_layers_held_whatever_the_base) {
    enter_scratch_folder();
    FOR_EACH_CASE(60) {
        size_t size = 1 + any_below((size_t)4 * WINDOW_SIZE);
        _buf_ Buf model = zeroes(size), other = zeroes(size);
        _close_ int bottom = new_file("bottom", size), top = new_file("top", size),
                    base = new_file("base", size), file = new_file("pack", 0), out = new_file("out", 0),
                    flat = new_file("flat", 0);
        scribble(base, &other);
        scribble(bottom, &model);
        scribble(top, &model);

        const int bases[] = {-1, base, bottom};
        Pack pack = {file, any_below(100),           0, ANY_OF(bases), sha256(STR("owner")),
                     1,    any_below(2) ? key : NULL};
        assert_ok(pack_write(&pack, &(Layers){bottom, top, size}));
        assert_ok(pack_read(&pack, size, out));
        assert_holds(out, &model);
        assert_ok(layers_flatten(&(Layers){bottom, top, size}, flat));
        assert_holds(flat, &model);
    }
}

TEST(a_pack_that_was_changed_or_moved_never_gives_other_bytes) {
    enter_scratch_folder();
    FOR_EACH_CASE(100) {
        const size_t size = (size_t)2 * WINDOW_SIZE;
        _buf_ Buf model = zeroes(size), bytes = {};
        _close_ int base = new_file("base", size), top = new_file("top", size), file = new_file("pack", 0);
        scribble(base, &model);
        scribble(top, &model);
        Pack pack = {file, 0, 0, base, sha256(STR("owner")), 1, any_below(2) ? key : NULL};
        assert_ok(pack_write(&pack, &(Layers){base, top, size}));

        Pack strangers[] = {pack, pack, pack, pack, pack};
        strangers[0].owner = sha256(STR("another"));
        strangers[1].number++;
        strangers[2].key = (const uint8_t[PACK_KEY_SIZE]){4};
        strangers[3].length = any_below(pack.length);
        strangers[4].length++;
        assert_fails(unpack(&ANY_OF(strangers), size), ERR_DAMAGED);

        assert_ok(read_file(AT_FDCWD, "pack", SIZE_MAX - 1, &bytes));
        mutate(&bytes);
        assert_ok(write_file(AT_FDCWD, "pack", buf_str(&bytes), 0600));
        _close_ int out = new_file("out", 0);
        int r = pack_read(&pack, size, out);
        if (r == 0)
            assert_holds(out, &model);
        else
            assert_fails(r, ERR_DAMAGED);
    }
}

TEST(a_pack_notices_that_its_base_has_changed) {
    enter_scratch_folder();
    _close_ int base = new_file("base", GIB), file = new_file("pack", 0);
    assert_ok(write_all_at(base, STR("kernel"), 5 * MIB));
    Pack pack = {.file = file, .base = base, .owner = sha256(STR("owner"))};
    assert_ok(pack_write(&pack, &(Layers){base, -1, GIB}));
    assert_in_range(pack.length, 1, 200);
    assert_ok(unpack(&pack, GIB));
    assert_ok(write_all_at(base, STR("!"), 900 * MIB));
    assert_fails(unpack(&pack, GIB), -ESTALE);
}

/* Each letter fills a page, a window's length after the last. A space is a page of zeroes. */
static Buf pages_of(const char *letters) {
    Buf model = zeroes((strlen(letters) - 1) * WINDOW_SIZE + SPARSE_PAGE);
    for (size_t i = 0; letters[i]; i++)
        memset(model.data + i * WINDOW_SIZE, letters[i] == ' ' ? 0 : letters[i], SPARSE_PAGE);
    return model;
}

static int file_of(const char *name, const char *letters) {
    _buf_ Buf model = pages_of(letters);
    int file = new_file(name, 0);
    assert_ok(write_all(file, buf_str(&model)));
    return file;
}

static void assert_unpacks(int folder, const char *name, Str save_key) {
    _files_ Files bases = FILES_CLOSED, unpacked = FILES_CLOSED;
    _save_ Save save = SAVE_CLOSED;
    const Folder here = {"."};
    bases.of[PART_BASE_DISK] = file_of("base-disk", "abc ");
    bases.of[PART_BASE_MEMORY] = file_of("base-memory", "def");
    assert_ok(save_open(open_at(folder, name, O_RDONLY, 0), name, &save, NULL));
    buf_append(&save.key, save_key);
    assert_ok(save_unpack(&save, &here, NULL, false, &here, NULL));
    assert_ok(files_open(&here, &unpacked, NULL));

    _buf_ Buf disk = pages_of("aX Y"), state = pages_of("S"), memory = pages_of("Mef");
    assert_holds(unpacked.of[PART_DISK], &disk);
    assert_holds(unpacked.of[PART_STATE], &state);
    assert_holds(unpacked.of[PART_MEMORY], &memory);
}

TEST(the_saves_of_each_release_unpack) {
    _close_ int saves = open_folder(AT_FDCWD, SAVES_PATH);
    enter_scratch_folder();
    static const char *const releases[] = {"0.1.0"};
    FOR_EACH(release, releases) {
        _close_ int folder = open_folder(saves, *release);
        assert_unpacks(folder, "plain", STR(""));
        assert_unpacks(folder, "encrypted", (Str){(const char *)key, sizeof(key)});
    }
}

TEST(only_a_patch_level_and_the_hosts_kernel_may_differ_between_platforms) {
    static const struct {
        const char *key, *value;
        bool fits;
    } changes[] = {
        {"vmm_version", "1.15.7", true},  {"host_kernel", "7.0", true},  {"vmm_version", "1.16.1", false},
        {"vmm_version", "2.15.1", false}, {"vmm_version", "1.1", false}, {"vmm", "qemu", false},
        {"cpu", "other", false},          {"machine", "2", false},
    };
    json_auto_t *then = json_pack("{ss, ss, ss, ss, ss}", "vmm", "firecracker", "vmm_version", "1.15.1",
                                  "cpu", "some", "machine", "1", "host_kernel", "6.1");
    FOR_EACH(change, changes) {
        json_auto_t *now = json_copy(then);
        json_object_set_new(now, change->key, json_string(change->value));
        assert_int_equal(platform_check(then, now, NULL), change->fits ? 0 : ERR_INCOMPATIBLE);
    }
}
