/* A client sends the numbers 1 to 100 and a server adds them up, each exactly once, however often the connection
 * breaks. It is plain librdmacm, and knows nothing of hcaframe.
 *
 *     tally server ADDRESS PORT
 *     tally client ADDRESS PORT
 */
#include <inttypes.h>
#include <poll.h>
#include <rdma/rdma_verbs.h>
#include <stdio.h>
#include <string.h>
#include <unistd.h>

enum { LAST_NUMBER = 100, MOST_ATTEMPTS = 50, PAUSE_US = 50000 };

static const struct ibv_qp_init_attr QUEUES = {
	.cap = {.max_send_wr = 1, .max_recv_wr = 1, .max_send_sge = 1, .max_recv_sge = 1},
	.sq_sig_all = 1,
};
static struct {
	uint64_t in, out;
} buffers;

static int expect_message(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	return rdma_post_recv(id, NULL, &buffers.in, sizeof buffers.in, mr);
}

static int send_message(struct rdma_cm_id *id, struct ibv_mr *mr, uint64_t value)
{
	struct ibv_wc wc;

	buffers.out = value;
	if (rdma_post_send(id, NULL, &buffers.out, sizeof buffers.out, mr, 0) || rdma_get_send_comp(id, &wc) < 1)
		return -1;
	return wc.status;
}

/* An idle QP never learns that its peer has gone, so this watches the connection manager too. Even that says nothing
 * if the peer left during an outage, so a server also gives up when `listener` has a new request.
 */
static int await_message(struct rdma_cm_id *id, struct rdma_cm_id *listener)
{
	struct pollfd fds[] = {
		{.fd = id->recv_cq_channel->fd, .events = POLLIN},
		{.fd = id->channel->fd, .events = POLLIN},
		{.fd = listener ? listener->channel->fd : -1, .events = POLLIN},
	};
	struct ibv_cq *cq;
	struct ibv_wc wc;
	void *context;

	while (!ibv_req_notify_cq(id->recv_cq, 0)) {
		int count = ibv_poll_cq(id->recv_cq, 1, &wc);

		if (count)
			return count < 0 || wc.status;
		if (poll(fds, 3, -1) < 0 || !fds[0].revents || ibv_get_cq_event(id->recv_cq_channel, &cq, &context))
			break;
		ibv_ack_cq_events(cq, 1);
	}
	return -1;
}

static void hang_up(struct rdma_cm_id *id, struct ibv_mr *mr)
{
	rdma_destroy_qp(id);
	if (mr)
		rdma_dereg_mr(mr);
	rdma_destroy_ep(id);
}

static int serve(struct rdma_addrinfo *address)
{
	struct ibv_qp_init_attr queues = QUEUES;
	struct rdma_cm_id *listener, *id;
	uint64_t last = 0, total = 0;

	if (rdma_create_ep(&listener, address, NULL, &queues) || rdma_listen(listener, 0))
		return perror("server: listen"), 1;
	while (!rdma_get_request(listener, &id)) {
		struct ibv_mr *mr = rdma_reg_msgs(id, &buffers, sizeof buffers);
		int broken = !mr || expect_message(id, mr) || rdma_accept(id, NULL);

		while (!broken && !await_message(id, listener)) {
			/* A client that missed our answer sends its number again. */
			if (buffers.in > last)
				total += last = buffers.in;
			broken = expect_message(id, mr) || send_message(id, mr, total);
		}
		hang_up(id, mr);
	}
	return perror("server: request"), 1;
}

/* Goes on from `next` over one connection, and returns the first number that has had no answer. */
static uint64_t send_numbers(struct rdma_addrinfo *address, uint64_t next)
{
	struct ibv_qp_init_attr queues = QUEUES;
	struct rdma_cm_id *id;
	struct ibv_mr *mr;

	if (rdma_create_ep(&id, address, NULL, &queues))
		return perror("client: resolve"), next;
	mr = rdma_reg_msgs(id, &buffers, sizeof buffers);
	if (!mr || rdma_connect(id, NULL)) {
		perror("client: connect");
	} else {
		while (next <= LAST_NUMBER && !expect_message(id, mr) && !send_message(id, mr, next) &&
		       !await_message(id, NULL))
			next++;
		if (next <= LAST_NUMBER)
			fprintf(stderr, "client: connection lost at %" PRIu64 "\n", next);
	}
	hang_up(id, mr);
	return next;
}

static int count_up(struct rdma_addrinfo *address)
{
	uint64_t next = 1;

	for (int attempt = 1; attempt <= MOST_ATTEMPTS; attempt++) {
		next = send_numbers(address, next);
		if (next > LAST_NUMBER) {
			printf("total %" PRIu64 " after %d attempts\n", buffers.in, attempt);
			return buffers.in != LAST_NUMBER * (LAST_NUMBER + 1) / 2;
		}
		usleep(PAUSE_US);
	}
	return fputs("client: giving up\n", stderr), 1;
}

int main(int argc, char **argv)
{
	struct rdma_addrinfo hints = {.ai_port_space = RDMA_PS_TCP}, *address;

	if (argc != 4 || (strcmp(argv[1], "server") && strcmp(argv[1], "client")))
		return fputs("usage: tally server|client ADDRESS PORT\n", stderr), 2;
	if (!strcmp(argv[1], "server"))
		hints.ai_flags = RAI_PASSIVE;
	if (rdma_getaddrinfo(argv[2], argv[3], &hints, &address))
		return fprintf(stderr, "cannot resolve %s port %s\n", argv[2], argv[3]), 1;
	return hints.ai_flags ? serve(address) : count_up(address);
}
