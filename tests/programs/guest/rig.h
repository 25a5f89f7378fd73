/* What the C guests share: an open device, RC connections, and a line between two processes. */
#include <errno.h>
#include <infiniband/verbs.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/socket.h>
#include <unistd.h>

#define MUST(condition) ((condition) ? (void)0 : (printf("%s: errno %d\n", #condition, errno), exit(1)))
#define REMOTE_RIGHTS (IBV_ACCESS_REMOTE_WRITE | IBV_ACCESS_REMOTE_READ | IBV_ACCESS_REMOTE_ATOMIC)
#define DEPTH 512

static struct ibv_context *context;
static struct ibv_pd *pd;

static inline void open_device(void)
{
    struct ibv_device **devices = ibv_get_device_list(NULL);
    MUST(devices && *devices && (context = ibv_open_device(*devices)) && (pd = ibv_alloc_pd(context)));
}

static inline struct ibv_mr *enrol(void *start, size_t length)
{
    struct ibv_mr *mr = ibv_reg_mr(pd, start, length, IBV_ACCESS_LOCAL_WRITE | REMOTE_RIGHTS);
    MUST(mr);
    return mr;
}

/* An RC QP with a CQ of its own. */
static inline struct ibv_qp *create_qp(void)
{
    struct ibv_cq *cq = ibv_create_cq(context, 2 * DEPTH, NULL, NULL, 0);
    struct ibv_qp_init_attr attr = {
        .qp_type = IBV_QPT_RC, .send_cq = cq, .recv_cq = cq,
        .cap = {.max_send_wr = DEPTH, .max_recv_wr = DEPTH, .max_send_sge = 1, .max_recv_sge = 1},
    };
    struct ibv_qp *qp = cq ? ibv_create_qp(pd, &attr) : NULL;
    MUST(qp);
    return qp;
}

static inline void move(struct ibv_qp *qp, struct ibv_qp_attr attr, int mask)
{
    MUST(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | mask));
}

/* The peer is on the same port. */
static inline struct ibv_qp *connect_qp(struct ibv_qp *qp, uint32_t peer)
{
    struct ibv_port_attr port;
    MUST(!ibv_query_port(context, 1, &port));
    move(qp, (struct ibv_qp_attr){.qp_state = IBV_QPS_INIT, .port_num = 1, .qp_access_flags = REMOTE_RIGHTS},
         IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS);
    move(qp, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTR, .path_mtu = IBV_MTU_1024, .dest_qp_num = peer,
                                  .max_dest_rd_atomic = 4, .min_rnr_timer = 12,
                                  .ah_attr = {.dlid = port.lid, .port_num = 1}},
         IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN | IBV_QP_MAX_DEST_RD_ATOMIC |
             IBV_QP_MIN_RNR_TIMER);
    move(qp, (struct ibv_qp_attr){.qp_state = IBV_QPS_RTS, .timeout = 14, .rnr_retry = 7, .max_rd_atomic = 4},
         IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY | IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC);
    return qp;
}

static inline struct ibv_wc next(struct ibv_cq *cq)
{
    struct ibv_wc wc;
    while (!ibv_poll_cq(cq, 1, &wc))
        usleep(50);
    MUST(wc.status == IBV_WC_SUCCESS);
    return wc;
}

/* Give `value` to the process at the other end of `line`, and return what that one gave. */
static inline uint64_t trade(int line, uint64_t value)
{
    MUST(write(line, &value, sizeof value) == sizeof value && read(line, &value, sizeof value) == sizeof value);
    return value;
}
