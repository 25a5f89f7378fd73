/* The processor and the adapter use the same words at once. argv[1] names the idiom, and it prints the faults seen. */
#include <pthread.h>

#include "rig.h"

enum { WORDS = 4096, LAPS = 1000 };

static struct {
    volatile uint64_t version, record[WORDS];
    uint64_t before, copy[WORDS], after;
} memory;
static struct ibv_mr *mr;
static struct ibv_qp *qp;
static volatile int is_over;
static int faults;

struct request {
    struct ibv_send_wr wr;
    struct ibv_sge sge;
};

static void prepare(struct request *request, int opcode, void *local, volatile void *remote, uint32_t length)
{
    request->sge = (struct ibv_sge){(uintptr_t)local, length, mr->lkey};
    request->wr = (struct ibv_send_wr){.next = &request[1].wr, .sg_list = &request->sge, .num_sge = 1, .opcode = opcode,
                                       .send_flags = IBV_SEND_FENCE, .wr.rdma = {(uintptr_t)remote, mr->rkey}};
}

static void complete(struct request *requests, int count)
{
    struct ibv_send_wr *bad;
    requests[count - 1].wr.next = NULL;
    requests[count - 1].wr.send_flags |= IBV_SEND_SIGNALED;
    MUST(!ibv_post_send(qp, &requests->wr, &bad));
    next(qp->send_cq);
}

/* A word that is written whole is never seen in part. */
static void *watch_word(void *unused)
{
    while (!is_over) {
        uint64_t word = memory.version;
        faults += word && ~word;
    }
    return NULL;
}

static void write_word(void)
{
    struct request requests[32];
    memory.after = ~0ull;
    for (int i = 0; i < 32; i++)
        prepare(&requests[i], IBV_WR_RDMA_WRITE, i % 2 ? &memory.before : &memory.after, &memory.version, 8);
    complete(requests, 32);
}

/* A seqlock: a record that is read between two equal, even versions is whole. */
static void *update_record(void *unused)
{
    while (!is_over) {
        uint64_t version = ++memory.version;
        for (int i = WORDS; i--;)
            memory.record[i] = version;
        memory.version++;
        for (volatile int pause = rand() % (10 * WORDS); pause; pause--)
            continue;
    }
    return NULL;
}

static void read_record(void)
{
    struct request requests[3];
    prepare(&requests[0], IBV_WR_RDMA_READ, &memory.before, &memory.version, 8);
    prepare(&requests[1], IBV_WR_RDMA_READ, memory.copy, memory.record, sizeof memory.copy);
    prepare(&requests[2], IBV_WR_RDMA_READ, &memory.after, &memory.version, 8);
    complete(requests, 3);
    if (memory.before == memory.after && memory.before && memory.before % 2 == 0)
        faults += memory.copy[0] != memory.before - 1 || memory.copy[WORDS - 1] != memory.before - 1;
}

static void *race(void *idiom)
{
    int is_word = !strcmp(idiom, "word");
    pthread_t rival;
    open_device();
    mr = enrol(&memory, sizeof memory);
    qp = create_qp();
    connect_qp(qp, qp->qp_num);
    MUST(!pthread_create(&rival, NULL, is_word ? watch_word : update_record, NULL));
    for (int lap = 0; lap < LAPS; lap++)
        is_word ? write_word() : read_record();
    is_over = 1;
    pthread_join(rival, NULL);
    printf("%d faults\n", faults);
    exit(0);
}

/* With a second argument the main thread exits, and then the pid no longer leads to the program's memory. */
int main(int argc, char **argv)
{
    pthread_t worker;
    MUST(!pthread_create(&worker, NULL, race, argv[1]));
    if (argc > 2)
        pthread_exit(NULL);
    return pthread_join(worker, NULL);
}
