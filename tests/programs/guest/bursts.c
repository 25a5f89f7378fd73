/* Posts random lists of fenced writes, reads, sends and atomics, and holds memory against plain copies in order.
 * argv[1] is how many processes there are, and argv[2] what memory the responder has: "own", "same" or "alias".
 * A seed may follow.
 */
#define _GNU_SOURCE
#include <sys/mman.h>
#include <sys/wait.h>

#include "rig.h"

enum { SIZE = 1 << 16, LAPS = 25 };

static struct side {
    uint8_t *memory, *expected;
    uint32_t key;
    struct ibv_qp *qp;
} requester, responder;
static struct ibv_send_wr requests[DEPTH];
static struct ibv_sge entries[DEPTH];

/* Mostly small and close together, and sometimes on either side of a size at which the bridge copies differently. */
static uint32_t pick_length(void)
{
    static const uint32_t edges[] = {1024, 4096, 16384};
    return rand() % 20 ? 1 + rand() % 64 : edges[rand() % 3] - 2 + rand() % 5;
}

static uint32_t pick_offset(void)
{
    return rand() % (rand() % 8 ? 1200 : SIZE / 2);
}

static void plan_atomic(struct ibv_send_wr *wr, uint32_t here, uint32_t there)
{
    uint64_t *word = (uint64_t *)(responder.expected + there), old = *word;
    wr->wr.atomic = (typeof(wr->wr.atomic)){(uintptr_t)responder.memory + there, old + rand() % 2, ~old, responder.key};
    if (wr->opcode == IBV_WR_ATOMIC_FETCH_AND_ADD)
        *word += wr->wr.atomic.compare_add;
    else if (old == wr->wr.atomic.compare_add)
        *word = ~old;
    memcpy(requester.expected + here, &old, 8);
}

/* Fill in one request, post its receive if this process has the responder, and do to `expected` what it should do. */
static void plan(int index, uint32_t receive_key)
{
    static const int opcodes[] = {IBV_WR_RDMA_WRITE, IBV_WR_RDMA_READ, IBV_WR_SEND, IBV_WR_ATOMIC_CMP_AND_SWP,
                                  IBV_WR_ATOMIC_FETCH_AND_ADD};
    int kind = rand() % 5;
    uint32_t length = kind > 2 ? 8 : pick_length(), here, there;
    do
        here = pick_offset(), there = pick_offset() & (kind > 2 ? ~7 : ~0);
    while (here < there + length && there < here + length);
    uint64_t target = (uintptr_t)responder.memory + there;
    entries[index] = (struct ibv_sge){(uintptr_t)requester.memory + here, length, requester.key};
    requests[index] = (struct ibv_send_wr){
        .next = &requests[index + 1], .sg_list = &entries[index], .num_sge = 1, .opcode = opcodes[kind],
        .send_flags = IBV_SEND_FENCE, .wr.rdma = {target, responder.key}};
    if (kind > 2)
        plan_atomic(&requests[index], here, there);
    else if (opcodes[kind] == IBV_WR_RDMA_READ)
        memcpy(requester.expected + here, responder.expected + there, length);
    else
        memcpy(responder.expected + there, requester.expected + here, length);
    if (opcodes[kind] == IBV_WR_SEND && responder.qp) {
        struct ibv_recv_wr wr = {.sg_list = &(struct ibv_sge){target, length, receive_key}, .num_sge = 1}, *bad;
        MUST(!ibv_post_recv(responder.qp, &wr, &bad));
    }
}

static void lap(int line, uint32_t receive_key)
{
    struct ibv_send_wr *bad;
    int count = 1 + rand() % (rand() % 8 ? 40 : DEPTH);
    for (int i = 0; i < SIZE / 2; i++) {
        requester.memory[i] = requester.expected[i] = rand();
        responder.memory[i] = responder.expected[i] = rand();
    }
    for (int i = 0; i < count; i++)
        plan(i, receive_key);
    requests[count - 1].next = NULL;
    requests[count - 1].send_flags |= IBV_SEND_SIGNALED;
    if (line)
        trade(line, 0);
    if (requester.qp) {
        MUST(!ibv_post_send(requester.qp, requests, &bad));
        next(requester.qp->send_cq);
        MUST(!memcmp(requester.memory, requester.expected, SIZE));
    }
    if (line)
        trade(line, 0);
    if (responder.qp) {
        for (int i = 0; i < count; i++)
            if (requests[i].opcode == IBV_WR_SEND)
                MUST(next(responder.qp->recv_cq).byte_len == entries[i].length);
        MUST(!memcmp(responder.memory, responder.expected, SIZE));
    }
    if (line)
        trade(line, 0);
}

static void lay_out(const char *whose)
{
    int is_own = !strcmp(whose, "own"), is_alias = !strcmp(whose, "alias"), file = memfd_create("bursts", 0);
    MUST(!ftruncate(file, SIZE));
    for (int i = 0; i < 2; i++)
        (i ? &responder : &requester)->memory =
            mmap(NULL, SIZE, PROT_READ | PROT_WRITE, is_alias ? MAP_SHARED : MAP_PRIVATE, file, 0);
    if (!is_own && !is_alias)
        responder.memory = requester.memory;
    requester.expected = calloc(SIZE, 1);
    responder.expected = is_own ? calloc(SIZE, 1) : requester.expected;
}

int main(int argc, char **argv)
{
    int lines[2] = {0}, is_child = 0, status = 0;
    setenv("MLX5_SCATTER_TO_CQE", "0", 1); /* Else small messages land only when they are polled. */
    lay_out(argv[2]);
    if (atoi(argv[1]) == 2) {
        MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, lines));
        close(lines[!(is_child = !fork())]);
    }
    int line = lines[is_child];
    open_device();
    struct ibv_qp *qp = create_qp();
    struct ibv_mr *target = enrol(responder.memory, SIZE);
    requester.key = ibv_reg_mr(pd, requester.memory, SIZE, IBV_ACCESS_LOCAL_WRITE)->lkey;
    if (line) {
        (is_child ? &responder : &requester)->qp = connect_qp(qp, trade(line, qp->qp_num));
        responder.key = trade(line, target->rkey);
    } else {
        responder.qp = connect_qp(create_qp(), qp->qp_num);
        requester.qp = connect_qp(qp, responder.qp->qp_num);
        responder.key = target->rkey;
    }
    uint32_t receive_key = ibv_reg_mr(pd, responder.memory, SIZE, IBV_ACCESS_LOCAL_WRITE)->lkey;
    srand(argc > 3 ? atoi(argv[3]) : 1);
    for (int i = 0; i < LAPS; i++)
        lap(line, receive_key);
    wait(&status);
    return status != 0;
}
