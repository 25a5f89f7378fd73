/*
 * Posts an RDMA write by writing its mlx5 WQE by hand, and can get it wrong on purpose.
 *
 *   cc handwritten_wqe.c -o handwritten_wqe -libverbs -lmlx5
 *   hcaframe run --driver connectx5 -- ./handwritten_wqe [wrong-index | wrong-record]
 */
#include <endian.h>
#include <infiniband/mlx5dv.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>

#define CHECK(ok) do { if (!(ok)) { perror(#ok); exit(2); } } while (0)

static struct { char source[32], target[32]; } memory = { .source = "written by hand" };

static void connect_to_itself(struct ibv_qp *qp)
{
	struct ibv_port_attr port;
	CHECK(!ibv_query_port(qp->context, 1, &port));
	struct ibv_qp_attr attr = {
		.port_num = 1,
		.qp_access_flags = IBV_ACCESS_REMOTE_WRITE,
		.path_mtu = IBV_MTU_1024,
		.dest_qp_num = qp->qp_num,
		.ah_attr = { .dlid = port.lid, .port_num = 1, .is_global = 1, .grh.hop_limit = 1 },
		.timeout = 14,
		.retry_cnt = 7,
	};
	CHECK(!ibv_query_gid(qp->context, 1, 0, &attr.ah_attr.grh.dgid));

	attr.qp_state = IBV_QPS_INIT;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_PKEY_INDEX | IBV_QP_PORT | IBV_QP_ACCESS_FLAGS));
	attr.qp_state = IBV_QPS_RTR;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_AV | IBV_QP_PATH_MTU | IBV_QP_DEST_QPN | IBV_QP_RQ_PSN |
					IBV_QP_MAX_DEST_RD_ATOMIC | IBV_QP_MIN_RNR_TIMER));
	attr.qp_state = IBV_QPS_RTS;
	CHECK(!ibv_modify_qp(qp, &attr, IBV_QP_STATE | IBV_QP_TIMEOUT | IBV_QP_RETRY_CNT | IBV_QP_RNR_RETRY |
					IBV_QP_SQ_PSN | IBV_QP_MAX_QP_RD_ATOMIC));
}

/* The first WQE of a queue has index 0 and fills one basic block, so the record must then say 1. */
static void post_write(struct ibv_qp *qp, struct ibv_mr *mr, uint16_t index, uint16_t record)
{
	struct mlx5dv_qp queue = {0};
	struct mlx5dv_obj object = { .qp = { .in = qp, .out = &queue } };
	CHECK(!mlx5dv_init_obj(&object, MLX5DV_OBJ_QP));

	struct {
		struct mlx5_wqe_ctrl_seg control;
		struct mlx5_wqe_raddr_seg remote;
		struct mlx5_wqe_data_seg data;
	} *wqe = queue.sq.buf;
	mlx5dv_set_ctrl_seg(&wqe->control, index, MLX5_OPCODE_RDMA_WRITE, 0, qp->qp_num, MLX5_WQE_CTRL_CQ_UPDATE,
			    sizeof(*wqe) / 16, 0, 0);
	wqe->remote = (struct mlx5_wqe_raddr_seg){ htobe64((uintptr_t)memory.target), htobe32(mr->rkey), 0 };
	mlx5dv_set_data_seg(&wqe->data, sizeof(memory.source), mr->lkey, (uintptr_t)memory.source);

	/* The WQE, then the record, then the doorbell, which is the WQE's first eight bytes. */
	uint64_t doorbell;
	memcpy(&doorbell, wqe, sizeof(doorbell));
	atomic_thread_fence(memory_order_seq_cst);
	queue.dbrec[MLX5_SND_DBR] = htobe32(record);
	atomic_thread_fence(memory_order_seq_cst);
	*(volatile uint64_t *)queue.bf.reg = doorbell;
}

/* ibv_poll_cq would look for a request that libmlx5 never posted, so the CQE is read by hand too. */
static struct mlx5_cqe64 *wait_for_completion(struct ibv_cq *cq)
{
	struct mlx5dv_cq queue = {0};
	struct mlx5dv_obj object = { .cq = { .in = cq, .out = &queue } };
	CHECK(!mlx5dv_init_obj(&object, MLX5DV_OBJ_CQ));

	struct mlx5_cqe64 *cqe = queue.buf;
	for (int waited_ms = 0; waited_ms < 1000; waited_ms++) {
		atomic_thread_fence(memory_order_acquire);
		if (mlx5dv_get_cqe_opcode(cqe) != MLX5_CQE_INVALID && mlx5dv_get_cqe_owner(cqe) == 0)
			return cqe;
		nanosleep(&(struct timespec){ .tv_nsec = 1000000 }, NULL);
	}
	return NULL;
}

int main(int argc, char **argv)
{
	const char *mistake = argc > 1 ? argv[1] : "";
	struct ibv_device **devices;
	struct ibv_context *context;
	struct ibv_pd *pd;
	struct ibv_mr *mr;
	struct ibv_cq *cq;
	struct ibv_qp *qp;

	CHECK((devices = ibv_get_device_list(NULL)) && devices[0]);
	CHECK(context = ibv_open_device(devices[0]));
	CHECK(pd = ibv_alloc_pd(context));
	CHECK(mr = ibv_reg_mr(pd, &memory, sizeof(memory), IBV_ACCESS_LOCAL_WRITE | IBV_ACCESS_REMOTE_WRITE));
	CHECK(cq = ibv_create_cq(context, 16, NULL, NULL, 0));
	struct ibv_qp_init_attr init = {
		.send_cq = cq,
		.recv_cq = cq,
		.cap = { .max_send_wr = 16, .max_send_sge = 1 },
		.qp_type = IBV_QPT_RC,
	};
	CHECK(qp = ibv_create_qp(pd, &init));
	connect_to_itself(qp);

	post_write(qp, mr, strcmp(mistake, "wrong-index") ? 0 : 1, strcmp(mistake, "wrong-record") ? 1 : 0);

	struct mlx5_cqe64 *cqe = wait_for_completion(cq);
	if (!cqe || mlx5dv_get_cqe_opcode(cqe) != MLX5_CQE_REQ) {
		puts(cqe ? "the write completed in error" : "the write never completed");
		return 1;
	}
	printf("the target holds: %s\n", memory.target);
	return 0;
}
