/* Saves as maps over pieces, against a model that keeps whole copies. */
#include "test.h"

#include <assert.h>
#include <unistd.h>

#include "async/fiber.h"
#include "base/fd.h"
#include "base/fs.h"
#include "store/collector.h"
#include "store/file_diff.h"
#include "store/layout.h"
#include "store/save.h"

enum {
    SPAN = 64,
    FILE_PAGES = 3 * PIECE_PAGES,
    STATE_SIZE = SPARSE_PAGE + 100,
};

static uint64_t any_set(Ranges *ranges) {
    uint64_t bits = 0;
    for (uint64_t start = any_below(8), end; (end = start + any_below(8)) < SPAN;
         start = end + any_below(8)) {
        ranges_add(ranges, start, end);
        bits |= (UINT64_C(1) << end) - (UINT64_C(1) << start);
    }
    return bits;
}

TEST(ranges_combine_as_sets_of_bits_do) {
    FOR_EACH_CASE(300) {
        _ranges_ Ranges one = {}, other = {};
        uint64_t a = any_set(&one), b = any_set(&other), found = 0;
        size_t operation = any_below(3);
        (operation == 0 ? ranges_unite : operation == 1 ? ranges_intersect : ranges_subtract)(&one, &other);
        ARRAY_FOR_EACH(range, &one) {
            assert_true(range->start < range->end && (range == one.items || range[-1].end < range->start));
            found |= (UINT64_C(1) << range->end) - (UINT64_C(1) << range->start);
        }
        assert_int_equal(found, operation == 0 ? a | b : operation == 1 ? a & b : a & ~b);
    }
}

/* A guest's files, and a save of them. */
typedef struct {
    Buf parts[SAVE_PARTS];
    Folder snapshot, saved;
} Version;

static void version_free(Version *version) {
    FOR_EACH(part, version->parts)
        buf_free(part);
    draft_discard(&version->snapshot);
    draft_discard(&version->saved);
}

#define _version_ _cleanup_(version_free)

static void enter_home(void) {
    enter_scratch_folder();
    assert_ok(make_folders(STATE_OBJECTS, 0700));
}

static void fill_with_noise(char *page) {
    uint64_t word = any_below(SIZE_MAX) | 1;
    for (size_t at = 0; at < SPARSE_PAGE; at += sizeof(word)) {
        word ^= word << 13;
        word ^= word >> 7;
        word ^= word << 17;
        memcpy(page + at, &word, sizeof(word));
    }
}

static Version blank_version(void) {
    Version version = {};
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        size_t size = part == SAVE_STATE ? STATE_SIZE : (size_t)FILE_PAGES * SPARSE_PAGE;
        memset(buf_reserve(&version.parts[part], size), 0, size);
        buf_commit(&version.parts[part], size);
    }
    return version;
}

static Version copy_of(const Version *original) {
    Version version = {};
    for (SavePart part = 0; part < SAVE_PARTS; part++)
        buf_append(&version.parts[part], buf_str(&original->parts[part]));
    return version;
}

static char *page_of(const Version *version, SavePart part, size_t number) {
    return version->parts[part].data + number * SPARSE_PAGE;
}

static void write_noise(const Version *version, SavePart part, size_t first, size_t count) {
    for (size_t page = first; page < first + count; page++)
        fill_with_noise(page_of(version, part, page));
}

/* Writes new data, zeroes, and copies of the disk's pages into memory. */
static void change_at_random(const Version *version) {
    assert(version->parts[SAVE_STATE].data);
    version->parts[SAVE_STATE].data[any_below(STATE_SIZE)]++;
    for (size_t left = any_below(8); left > 0; left--) {
        SavePart part = any_below(2) ? SAVE_DISK : SAVE_MEMORY;
        size_t count = 1 + any_below(any_below(3) ? 4 : 2 * PIECE_PAGES),
               first = any_below(FILE_PAGES - count + 1);
        size_t kind = any_below(4);
        if (kind == 0)
            memset(page_of(version, part, first), 0, count * SPARSE_PAGE);
        else if (kind == 1)
            memcpy(page_of(version, SAVE_MEMORY, first),
                   page_of(version, SAVE_DISK, any_below(FILE_PAGES - count + 1)), count * SPARSE_PAGE);
        else
            write_noise(version, part, first, count);
    }
}

static void take_snapshot(Version *version, const Version *previous) {
    _files_ Files before = FILES_CLOSED;
    assert_ok(work_draft_new(&version->snapshot, NULL));
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        _close_ int file = part_new(&version->snapshot, snapshot_parts[part], NULL);
        Str bytes = buf_str(&version->parts[part]);
        assert_ok(ftruncate(file, (off_t)bytes.len));
        for (size_t at = 0; at < bytes.len; at += SPARSE_PAGE)
            if (part == SAVE_STATE || !page_is_zero(bytes.ptr + at))
                assert_ok(write_all_at(file, str_head(str_skip(bytes, at), SPARSE_PAGE), at));
    }
    assert_ok(previous ? files_open(&previous->snapshot, &before, NULL) : 0);
    assert_ok(snapshot_track(previous ? &before : NULL, &version->snapshot, NULL));
}

/* Returns the bytes of pieces that it stored. */
static uint64_t save(Version *version, const Version *previous) {
    static unsigned count;
    _save_ Save written = SAVE_CLOSED;
    written.manifest = json_object();
    take_snapshot(version, previous);
    version->saved = folder_at(STATE_TEMPLATES "/%u", count++);
    assert_ok(make_folders(version->saved.path, 0700));
    assert_ok(save_write(&written, &version->snapshot, &version->saved, NULL));
    return written.lengths[SAVE_DISK] + written.lengths[SAVE_MEMORY];
}

/* If it unpacks at all, it must give the version's bytes. */
static int unpack(const Version *version, const Version *near, Error *err) {
    _save_ Save opened = SAVE_CLOSED;
    _files_ Files start = FILES_CLOSED;
    _draft_ Folder draft = {};
    assert_ok(work_draft_new(&draft, NULL));
    assert_ok(near ? files_open(&near->snapshot, &start, NULL) : 0);
    TRY(save_open(part_open_readonly(&version->saved, PART_SAVE), "it", &opened, err));
    TRY(save_unpack(&opened, &version->saved, near ? &start : NULL, false, &draft, err));
    for (SavePart part = 0; part < SAVE_PARTS; part++) {
        _buf_ Buf found = {};
        assert_ok(read_file(AT_FDCWD, part_path(&draft, snapshot_parts[part]).path, GIB, &found));
        assert_true(str_equal(buf_str(&found), buf_str(&version->parts[part])));
    }
    return 0;
}

static uint64_t stored_bytes(void) {
    _strv_ Strv names = {};
    uint64_t bytes = 0;
    assert_ok(list_folder(AT_FDCWD, STATE_OBJECTS, &names));
    FOR_EACH_OF(name, names.items, names.count) {
        struct stat status;
        assert_ok(stat(folder_at(STATE_OBJECTS "/%s", *name).path, &status));
        bytes += (uint64_t)status.st_size;
    }
    return bytes;
}

FIBER_TEST(any_save_unpacks_from_any_snapshot_whichever_others_were_removed) {
    enter_home();
    FOR_EACH_CASE(8) {
        Version versions[6] = {blank_version()};
        save(&versions[0], NULL);
        for (size_t i = 1; i < COUNT(versions); i++) {
            const Version *parent = &versions[any_below(i)];
            versions[i] = copy_of(parent);
            change_at_random(&versions[i]);
            if (any_below(4) == 0)
                take_snapshot(&versions[i], parent); /* as a fork does */
            else
                save(&versions[i], parent);
        }
        FOR_EACH(version, versions) {
            if (any_below(3) == 0)
                draft_discard(&version->saved);
            if (any_below(2) == 0)
                draft_discard(&version->snapshot);
        }
        assert_ok(collect(NULL));
        FOR_EACH(version, versions) {
            const Version *near = &ANY_OF(versions);
            if (version->saved.path[0])
                assert_ok(unpack(version, near->snapshot.path[0] ? near : NULL, NULL));
        }
        FOR_EACH(version, versions)
            version_free(version);
        assert_ok(collect(NULL));
        assert_int_equal(stored_bytes(), 0);
    }
}

FIBER_TEST(a_save_stores_what_changed_and_the_page_cache_only_once) {
    enter_home();
    _version_ Version first = blank_version();
    write_noise(&first, SAVE_DISK, 0, FILE_PAGES);
    for (size_t page = 0; page < FILE_PAGES; page++)
        memcpy(page_of(&first, SAVE_MEMORY, FILE_PAGES - 1 - page), page_of(&first, SAVE_DISK, page),
               SPARSE_PAGE);
    assert_in_range(save(&first, NULL), 3 * MIB, 3 * MIB + 3 * MIB / 25);

    _version_ Version second = copy_of(&first);
    write_noise(&second, SAVE_DISK, 100, 2);
    write_noise(&second, SAVE_MEMORY, 7, 1);
    assert_in_range(save(&second, &first), 3 * SPARSE_PAGE, 4 * SPARSE_PAGE);
    assert_ok(unpack(&second, NULL, NULL));
}

FIBER_TEST(a_few_pages_do_not_keep_a_whole_object) {
    enter_home();
    _version_ Version first = blank_version(), second = blank_version();
    write_noise(&first, SAVE_DISK, 0, FILE_PAGES);
    memcpy(page_of(&second, SAVE_DISK, 5), page_of(&first, SAVE_DISK, 5), SPARSE_PAGE);
    save(&first, NULL);
    save(&second, &first);
    version_free(&first);
    assert_ok(collect(NULL));
    assert_in_range(stored_bytes(), SPARSE_PAGE, 2 * SPARSE_PAGE);
    assert_ok(unpack(&second, NULL, NULL));
}

FIBER_TEST(a_damaged_save_or_object_never_gives_other_bytes) {
    enter_home();
    _version_ Version version = blank_version();
    _strv_ Strv paths = {}, names = {};
    write_noise(&version, SAVE_DISK, 3, 2);
    write_noise(&version, SAVE_MEMORY, 9, 2);
    save(&version, NULL);
    assert_ok(list_folder(AT_FDCWD, STATE_OBJECTS, &names));
    STRV_ADD(&paths, part_path(&version.saved, PART_SAVE).path);
    FOR_EACH_OF(name, names.items, names.count)
        strv_addf(&paths, STATE_OBJECTS "/%s", *name);

    FOR_EACH_CASE(60) {
        const char *path = paths.items[any_below(paths.count)];
        _buf_ Buf whole = {}, changed = {};
        Error err;
        assert_ok(read_file(AT_FDCWD, path, GIB, &whole));
        buf_append(&changed, buf_str(&whole));
        mutate(&changed);
        assert_ok(write_file(AT_FDCWD, path, buf_str(&changed), 0600));
        int r = unpack(&version, NULL, &err);
        assert_true(r == 0 || r == ERR_DAMAGED || r == -EPROTO);
        assert_ok(write_file(AT_FDCWD, path, buf_str(&whole), 0600));
    }
}

FIBER_TEST(a_save_stores_again_what_has_been_lost) {
    enter_home();
    _version_ Version first = blank_version();
    write_noise(&first, SAVE_DISK, 0, 10);
    save(&first, NULL);
    assert_ok(remove_tree(AT_FDCWD, STATE_OBJECTS) ?: make_folders(STATE_OBJECTS, 0700));
    assert_fails(unpack(&first, NULL, NULL), ERR_DAMAGED);

    _version_ Version second = copy_of(&first);
    save(&second, &first);
    assert_ok(unpack(&second, NULL, NULL));
}

FIBER_TEST(nothing_is_collected_while_a_save_is_open_or_unreadable) {
    enter_home();
    _version_ Version version = blank_version();
    Save opened = SAVE_CLOSED;
    Error err;
    write_noise(&version, SAVE_DISK, 0, 10);
    save(&version, NULL);
    draft_discard(&version.snapshot);
    uint64_t bytes = stored_bytes();

    const Folder file = part_path(&version.saved, PART_SAVE);
    assert_ok(save_open(part_open_readonly(&version.saved, PART_SAVE), "it", &opened, NULL));
    assert_ok(unlink(file.path));
    assert_ok(collect(NULL));
    save_close(&opened);
    assert_ok(write_file(AT_FDCWD, file.path, STR("airlock-save 02\ncut off"), 0600));
    assert_fails(collect(&err), -ENODATA);
    assert_mentions(err, file.path);
    assert_int_equal(stored_bytes(), bytes);

    assert_ok(unlink(file.path));
    assert_ok(collect(NULL));
    assert_int_equal(stored_bytes(), 0);
}

static void collect_all_the_time(void *count) {
    while (collect(NULL) == 0 && fiber_sleep(0) == 0)
        ++*(unsigned *)count;
}

FIBER_TEST(collections_beside_saves_take_nothing_that_they_need) {
    enter_home();
    unsigned collections = 0;
    _group_ FiberGroup collector = {};
    _version_ Version last = blank_version();
    fiber_spawn(&collector, collect_all_the_time, &collections);
    save(&last, NULL);
    FOR_EACH_CASE(15) {
        Version next = copy_of(&last);
        change_at_random(&next);
        save(&next, &last);
        version_free(&last);
        last = next;
        assert_ok(unpack(&last, NULL, NULL));
    }
    assert_true(collections > 0);
}

FIBER_TEST(a_changed_map_is_refused_or_the_same) {
    enter_home();
    _version_ Version version = blank_version();
    _buf_ Buf whole = {};
    change_at_random(&version);
    write_noise(&version, SAVE_DISK, 0, 10);
    save(&version, NULL);
    assert_ok(read_file(AT_FDCWD, part_path(&version.snapshot, PART_MAP).path, GIB, &whole));
    FOR_EACH_CASE(300) {
        _buf_ Buf changed = {}, again = {};
        _piece_map_ PieceMap map = {};
        buf_append(&changed, buf_str(&whole));
        if (seed_ > 1)
            mutate(&changed);
        if (piece_map_decode(buf_str(&changed), &map) < 0 && seed_ > 1)
            continue;
        assert_ok(piece_map_encode(&map, &again));
        assert_true(str_equal(buf_str(&again), buf_str(&whole)));
    }
}
