#include "archive/mode_change.h"

#include <sys/stat.h>

#include "base/str.h"

static bool is_one_of(char c, const char *set) {
    return c && strchr(set, c);
}

static mode_t bits_of_class(char letter) {
    return letter == 'u' ? 04700 : letter == 'g' ? 02070 : letter == 'o' ? 01007 : 07777;
}

/* For every class at once. "u", "g" and "o" stand for what that class has now. */
static mode_t bits_of_permission(char letter, mode_t now, bool is_executable) {
    switch (letter) {
    case 'r':
        return 0444;
    case 'w':
        return 0222;
    case 'x':
        return 0111;
    case 'X':
        return is_executable ? 0111 : 0;
    case 's':
        return S_ISUID | S_ISGID;
    case 't':
        return S_ISVTX;
    default:
        return (now >> (letter == 'u' ? 6 : letter == 'g' ? 3 : 0) & 7) * 0111;
    }
}

int mode_change(const char *text, mode_t *mode) {
    bool is_executable = S_ISDIR(*mode) || *mode & 0111;
    mode_t now = *mode;
    for (;; text++) {
        mode_t classes = 0;
        for (; is_one_of(*text, "ugoa"); text++)
            classes |= bits_of_class(*text);
        classes = classes ?: bits_of_class('a');
        if (!is_one_of(*text, "+-="))
            return -EINVAL;

        while (is_one_of(*text, "+-=")) {
            char action = *text++;
            mode_t bits = 0;
            for (; is_one_of(*text, "rwxXstugo"); text++)
                bits |= bits_of_permission(*text, now, is_executable) & classes;
            now = action == '+' ? now | bits : action == '-' ? now & ~bits : (now & ~classes) | bits;
        }
        if (*text != ',')
            break;
    }
    if (*text)
        return -EINVAL;
    *mode = now;
    return 0;
}
