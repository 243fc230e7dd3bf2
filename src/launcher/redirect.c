/* The rules go straight to the kernel over netlink. Running `nft` would take longer than all the rest of a
 * gateway's start, and its libraries are under the GPL. In its language they are:
 *
 *   table inet airlock {
 *     chain refuse {
 *       type filter hook prerouting priority mangle;
 *       meta l4proto tcp accept
 *       udp dport 53 accept
 *       reject with icmpx port-unreachable
 *     }
 *     chain intercept {
 *       type nat hook prerouting priority dstnat;
 *       meta l4proto tcp redirect to :PORT
 *       udp dport 53 redirect
 *     }
 *   } */
#include "launcher/redirect.h"

#include <arpa/inet.h>
#include <netinet/udp.h>
#include <stddef.h>
#include <sys/socket.h>

#include "base/buf.h"

#include <linux/netfilter.h>
#include <linux/netfilter/nf_tables.h>
#include <linux/netfilter/nfnetlink.h>
#include <linux/netfilter_ipv4.h>
#include <linux/netlink.h>

#define TABLE "airlock"
#define BYTES_OF(object) ((Str){(const char *)&(object), sizeof(object)})

/* One step of a rule. No attribute has the type 0, so that marks what is absent. */
typedef struct {
    const char *name;
    struct {
        uint32_t type, value;
    } numbers[4];
    uint16_t data_type;
    Str data; /* if empty, the verdict "accept" */
    struct {
        uint8_t type, value;
    } byte;
} Expression;

/* The functions named begin_* return an offset, which the matching end_* takes to fill in the length. */
static size_t begin_attribute(Buf *out, uint16_t type) {
    const struct nlattr header = {.nla_type = type};
    buf_append(out, BYTES_OF(header));
    return buf_len(out) - sizeof(header);
}

static void end_attribute(Buf *out, size_t start) {
    const uint16_t length = (uint16_t)(buf_len(out) - start);
    memcpy(out->data + start, &length, sizeof(length));
    buf_put_uint(out, 0, NLA_ALIGN(length) - length);
}

static void put_bytes(Buf *out, uint16_t type, Str bytes) {
    size_t start = begin_attribute(out, type);
    buf_append(out, bytes);
    end_attribute(out, start);
}

static void put_text(Buf *out, uint16_t type, const char *text) {
    put_bytes(out, type, (Str){text, strlen(text) + 1});
}

static void put_number(Buf *out, uint16_t type, uint32_t value) {
    value = htonl(value);
    put_bytes(out, type, BYTES_OF(value));
}

static size_t begin_message(Buf *out, uint16_t type, uint16_t flags) {
    const struct {
        struct nlmsghdr netlink;
        struct nfgenmsg netfilter;
    } header = {{sizeof(header), type, NLM_F_REQUEST | flags},
                {NFPROTO_INET, NFNETLINK_V0, htons(NFNL_SUBSYS_NFTABLES)}};
    buf_append(out, BYTES_OF(header));
    return buf_len(out) - sizeof(header);
}

static void end_message(Buf *out, size_t start) {
    const uint32_t length = (uint32_t)(buf_len(out) - start);
    memcpy(out->data + start, &length, sizeof(length));
}

static size_t begin_change(Buf *out, enum nf_tables_msg_types change, uint16_t flags) {
    return begin_message(out, NFNL_SUBSYS_NFTABLES << 8 | change, flags);
}

static void change_table(Buf *out, enum nf_tables_msg_types change, uint16_t flags) {
    size_t message = begin_change(out, change, flags);
    put_text(out, NFTA_TABLE_NAME, TABLE);
    end_message(out, message);
}

static void add_chain(Buf *out, const char *name, const char *type, int priority) {
    size_t message = begin_change(out, NFT_MSG_NEWCHAIN, NLM_F_CREATE);
    put_text(out, NFTA_CHAIN_TABLE, TABLE);
    put_text(out, NFTA_CHAIN_NAME, name);
    put_text(out, NFTA_CHAIN_TYPE, type);
    size_t hook = begin_attribute(out, NLA_F_NESTED | NFTA_CHAIN_HOOK);
    put_number(out, NFTA_HOOK_HOOKNUM, NF_INET_PRE_ROUTING);
    put_number(out, NFTA_HOOK_PRIORITY, (uint32_t)priority);
    end_attribute(out, hook);
    end_message(out, message);
}

static void put_data(Buf *out, const Expression *expression) {
    size_t data = begin_attribute(out, NLA_F_NESTED | expression->data_type);
    if (expression->data.len > 0) {
        put_bytes(out, NFTA_DATA_VALUE, expression->data);
    } else {
        size_t verdict = begin_attribute(out, NLA_F_NESTED | NFTA_DATA_VERDICT);
        put_number(out, NFTA_VERDICT_CODE, NF_ACCEPT);
        end_attribute(out, verdict);
    }
    end_attribute(out, data);
}

static void put_expression(Buf *out, const Expression *expression) {
    size_t element = begin_attribute(out, NLA_F_NESTED | NFTA_LIST_ELEM);
    put_text(out, NFTA_EXPR_NAME, expression->name);
    size_t arguments = begin_attribute(out, NLA_F_NESTED | NFTA_EXPR_DATA);
    FOR_EACH(number, expression->numbers)
        if (number->type)
            put_number(out, (uint16_t)number->type, number->value);
    if (expression->byte.type)
        put_bytes(out, expression->byte.type, BYTES_OF(expression->byte.value));
    if (expression->data_type)
        put_data(out, expression);
    end_attribute(out, arguments);
    end_attribute(out, element);
}

static void add_rule(Buf *out, const char *chain, const Expression *expressions) {
    size_t message = begin_change(out, NFT_MSG_NEWRULE, NLM_F_CREATE | NLM_F_APPEND);
    put_text(out, NFTA_RULE_TABLE, TABLE);
    put_text(out, NFTA_RULE_CHAIN, chain);
    size_t list = begin_attribute(out, NLA_F_NESTED | NFTA_RULE_EXPRESSIONS);
    for (; expressions->name; expressions++)
        put_expression(out, expressions);
    end_attribute(out, list);
    end_message(out, message);
}

#define ADD_RULE(out, chain, ...) add_rule(out, chain, (const Expression[]){__VA_ARGS__, {}})

static Expression equals(Str value) {
    return (Expression){"cmp", {{NFTA_CMP_SREG, NFT_REG_1}, {NFTA_CMP_OP, NFT_CMP_EQ}}, NFTA_CMP_DATA, value};
}

static void add_rules(Buf *out, uint16_t tcp_port) {
    const uint8_t tcp = IPPROTO_TCP, udp = IPPROTO_UDP;
    const uint16_t dns = htons(53), gateway = htons(tcp_port);
    const Expression is_tcp = equals(BYTES_OF(tcp)), is_udp = equals(BYTES_OF(udp)),
                     is_dns = equals(BYTES_OF(dns));
    const Expression protocol = {"meta", {{NFTA_META_DREG, NFT_REG_1}, {NFTA_META_KEY, NFT_META_L4PROTO}}};
    const Expression port = {"payload",
                             {{NFTA_PAYLOAD_DREG, NFT_REG_1},
                              {NFTA_PAYLOAD_BASE, NFT_PAYLOAD_TRANSPORT_HEADER},
                              {NFTA_PAYLOAD_OFFSET, offsetof(struct udphdr, dest)},
                              {NFTA_PAYLOAD_LEN, sizeof(dns)}}};
    const Expression accept = {"immediate", {{NFTA_IMMEDIATE_DREG, NFT_REG_VERDICT}}, NFTA_IMMEDIATE_DATA};
    const Expression reject = {"reject",
                               {{NFTA_REJECT_TYPE, NFT_REJECT_ICMPX_UNREACH}},
                               .byte = {NFTA_REJECT_ICMP_CODE, NFT_REJECT_ICMPX_PORT_UNREACH}};
    const Expression new_port = {
        "immediate", {{NFTA_IMMEDIATE_DREG, NFT_REG_1}}, NFTA_IMMEDIATE_DATA, BYTES_OF(gateway)};

    add_chain(out, "refuse", "filter", NF_IP_PRI_MANGLE);
    ADD_RULE(out, "refuse", protocol, is_tcp, accept);
    ADD_RULE(out, "refuse", protocol, is_udp, port, is_dns, accept);
    ADD_RULE(out, "refuse", reject);
    add_chain(out, "intercept", "nat", NF_IP_PRI_NAT_DST);
    ADD_RULE(out, "intercept", protocol, is_tcp, new_port,
             {"redir", {{NFTA_REDIR_REG_PROTO_MIN, NFT_REG_1}}});
    ADD_RULE(out, "intercept", protocol, is_udp, port, is_dns, {"redir"});
}

/* The kernel has done the work when send() returns, and answers only if it has failed. */
static int commit(Str batch) {
    struct {
        struct nlmsghdr header;
        struct nlmsgerr body;
    } failure;
    int netlink = socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_NETFILTER);
    if (netlink < 0 || send(netlink, batch.ptr, batch.len, 0) < 0)
        return negative_errno();
    if (recv(netlink, &failure, sizeof(failure), MSG_DONTWAIT) < 0)
        return errno == EAGAIN ? 0 : negative_errno();
    return failure.body.error;
}

int redirect_install(uint16_t tcp_port, Error *err) {
    _buf_ Buf batch = {};
    begin_message(&batch, NFNL_MSG_BATCH_BEGIN, 0);
    change_table(&batch, NFT_MSG_NEWTABLE, NLM_F_CREATE); /* since deleting a missing table is an error */
    change_table(&batch, NFT_MSG_DELTABLE, 0);
    change_table(&batch, NFT_MSG_NEWTABLE, NLM_F_CREATE);
    add_rules(&batch, tcp_port);
    begin_message(&batch, NFNL_MSG_BATCH_END, 0);
    int r = commit(buf_str(&batch));
    if (r < 0)
        return fail(
            err, -EIO,
            "cannot redirect the sandbox's traffic: %s; run `sudo modprobe -a nft_chain_nat nft_redir "
            "nft_reject_inet`",
            error_text(r));
    return 0;
}
