#include "cli/common/ssh_secret.h"

#include <unistd.h>

#include "async/subprocess.h"
#include "base/alloc.h"
#include "base/fd.h"
#include "base/fs.h"
#include "base/sudo.h"
#include "base/text.h"
#include "cli/common/hidden_input.h"
#include "secret/known_hosts.h"
#include "secret/ssh_key.h"

#define PROMPT "Passphrase of the key: "
#define ASKPASS_TIMEOUT (10 * MINUTE)

/* A comment may be in any encoding, so a file that is not text is taken as it is. */
static int read_known_hosts(const char *path, Buf *out) {
    _buf_ Buf bytes = {};
    TRY(read_file(AT_FDCWD, path, KNOWN_HOSTS_MAX_SIZE, &bytes));
    if (text_decode(buf_str(&bytes), out, NULL) < 0)
        buf_append(out, buf_str(&bytes));
    buf_append(out, STR("\n"));
    return 0;
}

int ssh_secret_add_pins(const Args *args, const Destinations *destinations, json_t *request, Error *err) {
    _strv_ Strv paths = args_all(args, "known-hosts");
    _free_ char *home = caller_home();
    _buf_ Buf text = {}, pinned = {};
    json_auto_t *pins = NULL;
    bool is_default = paths.count == 0;
    if (is_default && home)
        strv_addf(&paths, "%s/.ssh/known_hosts", home);
    if (is_default)
        STRV_ADD(&paths, "/etc/ssh/ssh_known_hosts");
    FOR_EACH_OF(path, paths.items, paths.count) {
        int r = read_known_hosts(*path, &text);
        if (r < 0 && !(is_default && r == -ENOENT))
            return fail_code(err, r, "cannot read %s", *path);
    }
    TRY(known_hosts_pin(buf_str(&text), destinations, &pins, err));
    known_hosts_write(&pinned, pins);
    return json_object_set_new(request, "known_hosts", json_string(buf_cstr(&pinned)));
}

static int read_passphrase(const Args *args, Buf *out, Error *err) {
    const char *path = args_get(args, "passphrase-file"), *askpass = getenv_nonempty("SSH_ASKPASS"),
               *require = getenv("SSH_ASKPASS_REQUIRE") ?: "";
    if (path) {
        int r = text_read_file(path, SECRET_MAX_VALUE, out, err);
        return r < 0 ? fail_context(err, r, "cannot read %s", path) : 0;
    }
    _close_ int terminal = open_at(AT_FDCWD, "/dev/tty", O_RDWR, 0);
    if (askpass && !streq(require, "never") &&
        (terminal < 0 || streq(require, "force") || streq(require, "prefer")))
        return subprocess_run(&(Subprocess){ARGV(askpass, PROMPT), .output = out, .timeout = ASKPASS_TIMEOUT},
                              err);
    if (terminal < 0)
        return fail(err, -ENOKEY,
                    "the key has a passphrase, and there is no terminal to ask on; give --passphrase-file");
    int r = hidden_input_read(terminal, terminal, PROMPT, out);
    return r < 0 ? fail_code(err, r, "cannot read the passphrase from the terminal") : 0;
}

/* libssh's own, under the name that scripts/adapt-libssh gives it. libssh can open such a file itself, but
 * before 0.11 it cannot write an RSA key out again. */
int libssh_bcrypt_pbkdf(const char *passphrase, size_t length, const uint8_t *salt, size_t salt_size,
                        uint8_t *key, size_t key_size, unsigned rounds);

static const EVP_CIPHER *find_cipher(Str name) {
    static const char *const names[][2] = {
        {"aes256-ctr", "AES-256-CTR"}, {"aes192-ctr", "AES-192-CTR"}, {"aes128-ctr", "AES-128-CTR"},
        {"aes256-cbc", "AES-256-CBC"}, {"aes192-cbc", "AES-192-CBC"}, {"aes128-cbc", "AES-128-CBC"},
    };
    FOR_EACH(pair, names)
        if (str_equal(name, str_from((*pair)[0])))
            return EVP_get_cipherbyname((*pair)[1]);
    return NULL;
}

static bool unlock_openssh(const SshKeyFile *file, const char *passphrase, Buf *out) {
    const EVP_CIPHER *cipher = find_cipher(file->cipher);
    Reader options = {.rest = file->kdf_options};
    Str salt = read_blob(&options), locked = file->private_part;
    uint32_t rounds = read_u32(&options);
    if (!cipher || options.failed || locked.len < SSH_KEY_CHECK_SIZE)
        return false;

    _cleanup_(EVP_CIPHER_CTX_freep) EVP_CIPHER_CTX *context = EVP_CIPHER_CTX_new();
    _buf_ Buf derived = {}, unlocked = {};
    size_t key_size = (size_t)EVP_CIPHER_get_key_length(cipher),
           size = key_size + (size_t)EVP_CIPHER_get_iv_length(cipher);
    uint8_t *key = (uint8_t *)buf_reserve(&derived, size),
            *plain = (uint8_t *)buf_reserve(&unlocked, locked.len + EVP_MAX_BLOCK_LENGTH);
    int length = 0;
    if (libssh_bcrypt_pbkdf(passphrase, strlen(passphrase), (const uint8_t *)salt.ptr, salt.len, key, size,
                            rounds) < 0 ||
        !context || !EVP_DecryptInit_ex(context, cipher, NULL, key, key + key_size) ||
        !EVP_CIPHER_CTX_set_padding(context, 0) ||
        !EVP_DecryptUpdate(context, plain, &length, (const uint8_t *)locked.ptr, (int)locked.len) ||
        (size_t)length != locked.len ||
        memcmp(plain, plain + SSH_KEY_CHECK_SIZE / 2, SSH_KEY_CHECK_SIZE / 2) != 0)
        return false;
    ssh_key_file_append(out, file->public_key, (Str){(char *)plain, locked.len});
    return true;
}

static bool unlock_pem(Str text, char *passphrase, Buf *out) {
    _cleanup_(BIO_freep) BIO *input = BIO_new_mem_buf(text.ptr, (int)text.len),
                             *output = BIO_new(BIO_s_secmem());
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key =
        input ? PEM_read_bio_PrivateKey(input, NULL, NULL, passphrase) : NULL;
    if (!key || !output || !PEM_write_bio_PrivateKey(output, key, NULL, NULL, 0, NULL, NULL))
        return false;
    char *unlocked;
    size_t size = (size_t)BIO_get_mem_data(output, &unlocked);
    buf_append(out, (Str){unlocked, size});
    return true;
}

static int unlock(const Args *args, Str text, Buf *out, Error *err) {
    _buf_ Buf input = {}, bytes = {};
    Str line, rest;
    TRY(read_passphrase(args, &input, err));
    str_cut(buf_str(&input), '\n', &line, &rest);

    _wiped_ char *passphrase = str_dup(line);
    SshKeyFile file;
    if (ssh_key_file_parse(text, &bytes, &file) ? unlock_openssh(&file, passphrase, out)
                                                : unlock_pem(text, passphrase, out))
        return 0;
    return fail(
        err, -EINVAL,
        "the passphrase does not open the key; try again, or pass a copy that `ssh-keygen -p` has opened");
}

int ssh_secret_add_key(const Args *args, Str text, json_t *request, Error *err) {
    _cleanup_(EVP_PKEY_freep) EVP_PKEY *key = NULL;
    _buf_ Buf unlocked = {};
    int r = ssh_private_key_parse(text, &key, err);
    TRY(r == -ENOKEY ? unlock(args, text, &unlocked, err) : r);
    return json_object_set_new(request, "value", json_lossy(key ? text : buf_str(&unlocked)));
}
