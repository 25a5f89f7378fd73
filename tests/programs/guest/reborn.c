/* A child calls exec while its parent streams writes to it. Built without PIE, the new image has the same addresses. */
#include <sys/wait.h>

#include "rig.h"

static uint8_t buffer[1 << 20];

static int count_stray_bytes(void)
{
    int count = 0;
    usleep(50000);
    for (size_t i = 0; i < sizeof buffer; i++)
        count += buffer[i] != 0;
    printf("%d stray bytes\n", count);
    return 0;
}

int main(int argc, char **argv)
{
    int lines[2];
    if (argc > 1)
        return count_stray_bytes();
    MUST(!socketpair(AF_UNIX, SOCK_STREAM, 0, lines));
    int is_child = !fork(), line = lines[is_child];
    open_device();
    struct ibv_mr *mr = enrol(buffer, sizeof buffer);
    struct ibv_qp *qp = create_qp();
    connect_qp(qp, trade(line, qp->qp_num));
    uint32_t rkey = trade(line, mr->rkey);
    if (is_child) {
        while (!*(volatile uint8_t *)buffer)
            usleep(50);
        execl(argv[0], argv[0], "again", NULL);
    }
    struct ibv_send_wr wr = {.opcode = IBV_WR_RDMA_WRITE, .wr.rdma = {(uintptr_t)buffer, rkey}, .num_sge = 1,
                             .sg_list = &(struct ibv_sge){(uintptr_t)buffer, sizeof buffer, mr->lkey}}, *bad;
    memset(buffer, 1, sizeof buffer);
    for (int i = 0; i < DEPTH / 2; i++)
        MUST(!ibv_post_send(qp, &wr, &bad));
    wait(NULL);
}
