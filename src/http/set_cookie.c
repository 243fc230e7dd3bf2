#include "http/set_cookie.h"

#include <time.h>

#define MAX_LIFE (400 * DAY) /* as in browsers */

/* Takes `min` to `max` digits off the front. -1, and nothing taken, if there are more or fewer. */
static int take_number(Str *text, size_t min, size_t max) {
    size_t count = 0;
    uint64_t number;
    while (count < text->len && is_digit(text->ptr[count]))
        count++;
    if (count < min || count > max || str_to_u64(str_head(*text, count), INT32_MAX, &number) < 0)
        return -1;
    *text = str_skip(*text, count);
    return (int)number;
}

static bool read_time(Str token, struct tm *date) {
    int hour = take_number(&token, 1, 2);
    int minute = hour >= 0 && str_strip_prefix(&token, STR(":")) ? take_number(&token, 1, 2) : -1;
    int second = minute >= 0 && str_strip_prefix(&token, STR(":")) ? take_number(&token, 1, 2) : -1;
    if (second < 0)
        return false;
    date->tm_hour = hour;
    date->tm_min = minute;
    date->tm_sec = second;
    return true;
}

static int read_month(Str token) {
    static const char names[] = "janfebmaraprmayjunjulaugsepoctnovdec";
    for (size_t month = 0; month < 12; month++)
        if (str_equal_nocase(str_head(token, 3), (Str){names + 3 * month, 3}))
            return (int)month;
    return -1;
}

/* Uses the token as the first part of the date that is still missing and that it fits. */
static void take_token(Str token, struct tm *date) {
    if (date->tm_hour < 0 && read_time(token, date))
        return;
    if (date->tm_mday < 0 && (date->tm_mday = take_number(&token, 1, 2)) >= 0)
        return;
    if (date->tm_mon < 0 && (date->tm_mon = read_month(token)) >= 0)
        return;
    if (date->tm_year < 0)
        date->tm_year = take_number(&token, 2, 4);
}

/* §5.1.1. Leaves `*ret` alone if `text` is not a date. */
static void read_date(Str text, usec_t *ret) {
    struct tm date = {.tm_hour = -1, .tm_mday = -1, .tm_mon = -1, .tm_year = -1};
    for (size_t length; text.len > 0; text = str_skip(text, length + 1)) {
        for (length = 0; length < text.len && (is_alnum(text.ptr[length]) || text.ptr[length] == ':');)
            length++;
        take_token(str_head(text, length), &date);
    }
    if (date.tm_hour < 0 || date.tm_hour > 23 || date.tm_min > 59 || date.tm_sec > 59 || date.tm_mday < 1 ||
        date.tm_mday > 31 || date.tm_mon < 0 || date.tm_year < 0)
        return;
    date.tm_year += date.tm_year < 70 ? 100 : date.tm_year < 100 ? 0 : -1900;
    *ret = (usec_t)MAX(timegm(&date), 0) * SEC;
}

static void read_age(Str text, usec_t now, usec_t *ret) {
    bool is_negative = str_strip_prefix(&text, STR("-"));
    uint64_t seconds = MAX_LIFE / SEC;
    for (size_t i = 0; i < text.len; i++)
        if (!is_digit(text.ptr[i]))
            return;
    str_to_u64(text, seconds, &seconds);
    if (text.len > 0)
        *ret = is_negative || seconds == 0 ? 0 : now + seconds * SEC;
}

static void split_pair(Str pair, Str *name, Str *value) {
    str_cut(pair, '=', name, value);
    *name = str_trim(*name);
    *value = str_trim(*value);
}

SetCookie set_cookie_parse(Str field, usec_t now) {
    SetCookie cookie = {.domain = STR(""), .path = STR("")};
    usec_t by_date = NEVER, by_age = NEVER;
    Str pair, rest, name, value;
    str_cut(field, ';', &pair, &rest);
    cookie.attributes = str_skip(field, pair.len);
    split_pair(pair, &cookie.name, &cookie.value);
    if (!str_has(pair, '=')) {
        cookie.value = cookie.name;
        cookie.name = STR("");
    }

    while (str_next(&rest, ';', &pair)) {
        split_pair(pair, &name, &value);
        if (str_equal_nocase(name, STR("Expires")))
            read_date(value, &by_date);
        else if (str_equal_nocase(name, STR("Max-Age")))
            read_age(value, now, &by_age);
        else if (str_equal_nocase(name, STR("Domain")) && value.len > 0)
            cookie.domain = str_skip(value, value.ptr[0] == '.');
        else if (str_equal_nocase(name, STR("Path")))
            cookie.path = value.len > 0 && value.ptr[0] == '/' ? value : STR("");
        else if (str_equal_nocase(name, STR("SameSite")))
            cookie.same_site = str_equal_nocase(value, STR("Strict")) ? SAME_SITE_STRICT
                               : str_equal_nocase(value, STR("None")) ? SAME_SITE_NONE
                                                                      : SAME_SITE_LAX;
        else if (str_equal_nocase(name, STR("HttpOnly")))
            cookie.is_http_only = true;
    }
    cookie.expires = by_age != NEVER ? by_age : by_date != NEVER ? MIN(by_date, now + MAX_LIFE) : NEVER;
    return cookie;
}
