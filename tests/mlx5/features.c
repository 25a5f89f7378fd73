/* Exercises one feature of libmlx5, named by argv[1], and prints what it saw. */
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <poll.h>
#include <time.h>

#include "../programs/guest/rig.h"

static struct ibv_mr *mr;
static struct {
    uint8_t source[256], target[256];
} memory __attribute__((aligned(256)));

static struct ibv_qp *create(enum ibv_qp_type type, struct ibv_cq *cq, uint32_t flags)
{
    struct ibv_qp_init_attr_ex attr = {
        .qp_type = type, .send_cq = cq, .recv_cq = cq, .pd = pd, .create_flags = flags, .sq_sig_all = 1,
        .cap = {.max_send_wr = 8, .max_recv_wr = 8, .max_send_sge = 1, .max_recv_sge = 1},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_CREATE_FLAGS,
    };
    struct ibv_qp *qp = ibv_create_qp_ex(context, &attr);
    MUST(qp);
    return qp;
}

/* An RC QP that is connected to itself. */
static struct ibv_qp *loopback(struct ibv_cq *cq, uint32_t flags)
{
    struct ibv_qp *qp = create(IBV_QPT_RC, cq, flags);
    return connect_qp(qp, qp->qp_num);
}

static struct ibv_recv_wr *receive(void)
{
    static struct ibv_sge sge;
    static struct ibv_recv_wr wr = {.wr_id = 100, .sg_list = &sge, .num_sge = 1};
    sge = (struct ibv_sge){(uintptr_t)memory.target, sizeof memory.target, mr->lkey};
    return &wr;
}

/* A send takes `source`; a read brings it to `target`. */
static void post(struct ibv_qp *qp, enum ibv_wr_opcode opcode, uint32_t length, uint64_t wr_id)
{
    struct ibv_sge sge = {(uintptr_t)(opcode == IBV_WR_SEND ? memory.source : memory.target), length, mr->lkey};
    struct ibv_send_wr wr = {.wr_id = wr_id, .opcode = opcode, .sg_list = &sge, .num_sge = 1,
                             .wr.rdma = {(uintptr_t)memory.source, mr->rkey}}, *bad;
    struct ibv_recv_wr *bad_receive;
    if (opcode == IBV_WR_SEND && qp->qp_type == IBV_QPT_RC)
        MUST(!ibv_post_recv(qp, receive(), &bad_receive));
    MUST(!ibv_post_send(qp, &wr, &bad));
}

/* Any command waits for the work that was posted before it. */
static void settle(void)
{
    struct ibv_port_attr port;
    MUST(!ibv_query_port(context, 1, &port));
}

static int count(uint8_t value)
{
    int found = 0;
    for (size_t i = 0; i < sizeof memory.target; i++)
        found += memory.target[i] == value;
    return found;
}

static void show_arrival(struct ibv_cq *cq)
{
    uint32_t length = next(cq).byte_len;
    printf("length %u, data %d, padding %d\n", length, count('d'), count(0xa5));
}

static void pad_qp(struct ibv_cq *cq)
{
    post(loopback(cq, IBV_QP_CREATE_PCI_WRITE_END_PADDING), IBV_WR_SEND, 5, 0);
    show_arrival(cq);
}

static void pad_wq(struct ibv_cq *cq)
{
    struct ibv_wq *wq = ibv_create_wq(context, &(struct ibv_wq_init_attr){
        .wq_type = IBV_WQT_RQ, .max_wr = 4, .max_sge = 1, .pd = pd, .cq = cq,
        .comp_mask = IBV_WQ_INIT_ATTR_FLAGS, .create_flags = IBV_WQ_FLAGS_PCI_WRITE_END_PADDING});
    struct ibv_recv_wr *bad;
    MUST(wq);
    MUST(!ibv_modify_wq(wq, &(struct ibv_wq_attr){.attr_mask = IBV_WQ_ATTR_STATE, .wq_state = IBV_WQS_RDY}));
    MUST(!ibv_post_wq_recv(wq, receive(), &bad));

    struct ibv_rwq_ind_table *table =
        ibv_create_rwq_ind_table(context, &(struct ibv_rwq_ind_table_init_attr){.ind_tbl = &wq});
    uint8_t key[40] = {1};
    MUST(table);
    struct ibv_qp *hashing = ibv_create_qp_ex(context, &(struct ibv_qp_init_attr_ex){
        .qp_type = IBV_QPT_RAW_PACKET, .pd = pd, .rwq_ind_tbl = table,
        .rx_hash_conf = {IBV_RX_HASH_FUNC_TOEPLITZ, sizeof key, key, 0},
        .comp_mask = IBV_QP_INIT_ATTR_PD | IBV_QP_INIT_ATTR_IND_TABLE | IBV_QP_INIT_ATTR_RX_HASH});
    MUST(hashing);
    struct {
        struct ibv_flow_attr attr;
        struct ibv_flow_spec_eth eth;
    } flow = {{.size = sizeof flow, .num_of_specs = 1, .port = 1}, {IBV_FLOW_SPEC_ETH, sizeof flow.eth}};
    MUST(ibv_create_flow(hashing, &flow.attr));

    struct ibv_qp *sender = create(IBV_QPT_RAW_PACKET, ibv_create_cq(context, 4, NULL, NULL, 0), 0);
    move(sender, (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1}, IBV_QP_PORT);
    move(sender, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR}, 0);
    move(sender, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS}, 0);
    post(sender, IBV_WR_SEND, 65, 0);
    show_arrival(cq);
}

static void scatter(struct ibv_cq *cq)
{
    struct ibv_qp *qp = loopback(cq, 0);
    for (int read = 0; read < 2; read++) {
        memset(memory.target, 0, sizeof memory.target);
        post(qp, read ? IBV_WR_RDMA_READ : IBV_WR_SEND, read ? 20 : 32, 0);
        settle();
        printf("before polling %d, ", count('d'));
        show_arrival(cq);
        if (!read)
            next(cq);
    }
}

static void resize(struct ibv_cq *cq)
{
    struct ibv_qp *qp = loopback(cq, 0);
    int sizes[] = {63, 3, 7, 3, 15, 3};
    for (int round = 0; round < 6; round++) {
        for (int i = 0; i < 3; i++)
            post(qp, IBV_WR_RDMA_READ, 100, 3 * round + i);
        MUST(ibv_resize_cq(cq, 1) == EINVAL);
        MUST(!ibv_resize_cq(cq, sizes[round]));
        for (int i = 0; i < 3; i++)
            MUST(next(cq).wr_id == 3u * round + i);
        printf("%d ", cq->cqe);
    }
}

static void timestamps(struct ibv_cq *unused)
{
    struct ibv_cq_ex *cq = ibv_create_cq_ex(context, &(struct ibv_cq_init_attr_ex){
        .cqe = 4, .wc_flags = IBV_WC_EX_WITH_COMPLETION_TIMESTAMP | IBV_WC_EX_WITH_COMPLETION_TIMESTAMP_WALLCLOCK});
    struct ibv_values_ex before = {.comp_mask = IBV_VALUES_MASK_RAW_CLOCK}, after = before;
    MUST(cq);
    struct ibv_qp *qp = loopback(ibv_cq_ex_to_cq(cq), 0);
    MUST(!ibv_query_rt_values_ex(context, &before));
    post(qp, IBV_WR_RDMA_READ, 100, 0);
    settle();
    settle();
    MUST(!ibv_query_rt_values_ex(context, &after));
    MUST(!ibv_start_poll(cq, &(struct ibv_poll_cq_attr){}));
    long stamp = ibv_wc_read_completion_ts(cq), seconds = ibv_wc_read_completion_wallclock_ns(cq) / 1000000000;
    printf("in order %d, today %d\n", before.raw_clock.tv_nsec < stamp && stamp < after.raw_clock.tv_nsec,
           labs(seconds - time(NULL)) < 600);
}

static int has_event(struct ibv_comp_channel *channel)
{
    struct ibv_cq *cq;
    void *unused;
    settle();
    return poll(&(struct pollfd){channel->fd, POLLIN}, 1, 0) && !ibv_get_cq_event(channel, &cq, &unused);
}

static void events(struct ibv_cq *unused)
{
    struct ibv_comp_channel *channel = ibv_create_comp_channel(context);
    struct ibv_cq *cq = ibv_create_cq(context, 8, NULL, channel, 0);
    struct ibv_qp *qp = loopback(cq, 0);
    post(qp, IBV_WR_RDMA_READ, 100, 0);
    printf("unarmed %d, ", has_event(channel));
    MUST(!ibv_req_notify_cq(cq, 0));
    printf("armed behind %d, ", has_event(channel));
    next(cq);
    MUST(!ibv_req_notify_cq(cq, 0));
    printf("armed level %d, ", has_event(channel));
    for (int i = 0; i < 2; i++) {
        post(qp, IBV_WR_RDMA_READ, 100, 0);
        printf("entry %d, ", has_event(channel));
    }
}

static void thread_domain(struct ibv_cq *cq)
{
    struct ibv_td *td = NULL;
    for (int i = 0; i < 4; i++)
        MUST(td = ibv_alloc_td(context, &(struct ibv_td_init_attr){}));
    MUST(pd = ibv_alloc_parent_domain(context, &(struct ibv_parent_domain_init_attr){.pd = pd, .td = td}));
    post(loopback(cq, 0), IBV_WR_SEND, 100, 0);
    show_arrival(cq);
}

/* Requests of every size go round a small ring. Each is followed by one that libmlx5 refuses half way. */
static void laps(struct ibv_cq *cq)
{
    struct ibv_qp *qp = loopback(cq, 0);
    struct ibv_mw *type_1 = ibv_alloc_mw(pd, IBV_MW_TYPE_1), *type_2 = ibv_alloc_mw(pd, IBV_MW_TYPE_2);
    struct ibv_mw_bind_info range = {mr, (uintptr_t)memory.source, 128, IBV_ACCESS_REMOTE_READ};
    struct ibv_sge long_entry = {(uintptr_t)memory.source, 256, mr->lkey}, sge = long_entry;
    struct ibv_send_wr refused = {
        .opcode = IBV_WR_SEND, .send_flags = IBV_SEND_INLINE, .sg_list = &long_entry, .num_sge = 1};
    struct ibv_send_wr *bad;
    struct ibv_recv_wr *bad_receive;
    int is_bound = 0, done = 0;
    MUST(type_1 && type_2);
    for (srand(1); done < 600; done++) {
        struct ibv_send_wr wr = {.next = &refused};
        switch (rand() % 4) {
        case 0:
            range.length = rand() % 2 * 128;
            MUST(!ibv_bind_mw(qp, type_1, &(struct ibv_mw_bind){.bind_info = range}));
            next(cq);
            continue;
        case 1:
            range.length = 128;
            wr.opcode = is_bound ? IBV_WR_LOCAL_INV : IBV_WR_BIND_MW;
            wr.invalidate_rkey = wr.bind_mw.rkey = is_bound ? type_2->rkey : ibv_inc_rkey(type_2->rkey);
            wr.bind_mw.mw = type_2, wr.bind_mw.bind_info = range;
            break;
        default:
            sge.length = rand() % 61;
            wr.opcode = IBV_WR_SEND, wr.send_flags = IBV_SEND_INLINE, wr.sg_list = &sge, wr.num_sge = 1;
            MUST(!ibv_post_recv(qp, receive(), &bad_receive));
        }
        MUST(ibv_post_send(qp, &wr, &bad) == ENOMEM && bad == &refused);
        struct ibv_wc wc = next(cq);
        if (wr.opcode == IBV_WR_SEND) {
            MUST(wc.byte_len == sge.length && next(cq).opcode == IBV_WC_SEND);
        } else {
            type_2->rkey = wr.bind_mw.rkey;
            is_bound = wc.opcode == IBV_WC_BIND_MW;
        }
    }
    printf("%d requests\n", done);
}

/* Writes a NOP by hand, and stores its counter in one word of the record. */
static struct mlx5dv_qp write_nop(struct ibv_cq *cq, int word)
{
    struct ibv_qp *qp = loopback(cq, 0);
    struct mlx5dv_qp queues = {};
    MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){.qp = {qp, &queues}}, MLX5DV_OBJ_QP));
    mlx5dv_set_ctrl_seg(queues.sq.buf, 0, MLX5_OPCODE_NOP, 0, qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE, 1, 0, 0);
    queues.dbrec[word] = htobe32(1);
    __sync_synchronize();
    return queues;
}

static void wrong_word(struct ibv_cq *cq)
{
    struct mlx5dv_qp queues = write_nop(cq, MLX5_RCV_DBR);
    *(volatile uint64_t *)queues.bf.reg = *(uint64_t *)queues.sq.buf;
    settle();
}

static void no_doorbell(struct ibv_cq *cq)
{
    write_nop(cq, MLX5_SND_DBR);
    for (int i = 0; i < 15; i++) {
        settle();
        usleep(100000);
    }
}

static void wrong_consumer(struct ibv_cq *cq)
{
    struct mlx5dv_cq queue = {};
    MUST(!mlx5dv_init_obj(&(struct mlx5dv_obj){.cq = {cq, &queue}}, MLX5DV_OBJ_CQ));
    *queue.dbrec = htobe32(5);
    MUST(ibv_resize_cq(cq, 63) == EINVAL);
}

int main(int argc, char **argv)
{
    static const struct {
        const char *name;
        void (*run)(struct ibv_cq *);
    } features[] = {
        {"pad-qp", pad_qp}, {"pad-wq", pad_wq}, {"scatter", scatter}, {"resize", resize},
        {"timestamps", timestamps}, {"events", events}, {"thread-domain", thread_domain},
        {"laps", laps}, {"wrong-word", wrong_word}, {"no-doorbell", no_doorbell}, {"wrong-consumer", wrong_consumer},
    };
    MUST(argc == 2);
    open_device();
    int access = IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_MW_BIND;
    MUST(mr = ibv_reg_mr(pd, &memory, sizeof memory, access));
    memset(memory.source, 'd', sizeof memory.source);
    for (size_t i = 0; i < sizeof features / sizeof *features; i++)
        if (!strcmp(argv[1], features[i].name))
            features[i].run(ibv_create_cq(context, 15, NULL, NULL, 0));
    return 0;
}
