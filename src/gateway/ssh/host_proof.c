#include "gateway/ssh/host_proof.h"

enum {
    NEWKEYS = 21,
    KEXDH_REPLY = 31,      /* for elliptic curves too; in a group exchange, this number is the group's */
    KEX_DH_GEX_REPLY = 33, /* RFC 4419 */
};

int host_proof_find(Str bytes, HostProof *ret) {
    /* Other lines may come before the one with the version. */
    for (Str line = {}; !str_strip_prefix(&line, STR("SSH-"));)
        if (!str_cut(bytes, '\n', &line, &bytes))
            return -EBADMSG;

    Reader stream = {.rest = bytes}, reply = {.failed = true};
    for (uint8_t type = 0; type != NEWKEYS;) {
        Reader packet = {.rest = read_blob(&stream)};
        read_u8(&packet); /* the length of its padding */
        type = read_u8(&packet);
        if (packet.failed)
            return -EBADMSG;
        if (type == KEXDH_REPLY || type == KEX_DH_GEX_REPLY)
            reply = packet;
    }
    Str host_key = read_blob(&reply);
    read_blob(&reply); /* the server's share of the secret */
    *ret = (HostProof){host_key, read_blob(&reply)};
    return reply.failed ? -EBADMSG : 0;
}
