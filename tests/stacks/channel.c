/* What an event channel's descriptor does, through the real librdmacm. The argument names a scenario. */
#define _GNU_SOURCE
#include <arpa/inet.h>
#include <assert.h>
#include <errno.h>
#include <fcntl.h>
#include <poll.h>
#include <pthread.h>
#include <rdma/rdma_cma.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/epoll.h>
#include <sys/time.h>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call) assert((call) == 0)
#define FAILS(call, number) assert((call) == -1 && errno == (number))

static struct sockaddr_in loopback = {.sin_family = AF_INET};
static struct sockaddr *const address = (struct sockaddr *)&loopback;
static struct rdma_event_channel *channel;
static struct rdma_cm_event last;
static char private_data[256];

static struct rdma_cm_id *new_id(struct rdma_event_channel *on, enum rdma_port_space space)
{
	struct rdma_cm_id *id;

	OK(rdma_create_id(on, &id, NULL, space));
	return id;
}

static struct rdma_cm_id *resolving(struct rdma_event_channel *on)
{
	struct rdma_cm_id *id = new_id(on, RDMA_PS_TCP);

	OK(rdma_resolve_addr(id, NULL, address, 1000));
	return id;
}

static struct rdma_cm_id *expect(struct rdma_event_channel *on, enum rdma_cm_event_type kind, int status)
{
	struct rdma_cm_event *event;

	OK(rdma_get_cm_event(on, &event));
	printf("%s %d\n", rdma_event_str(event->event), event->status);
	assert(event->event == kind && event->status == status);
	last = *event;
	if (event->param.conn.private_data_len)
		memcpy(private_data, event->param.conn.private_data, event->param.conn.private_data_len);
	OK(rdma_ack_cm_event(event));
	return last.id;
}

static int is_readable(struct rdma_event_channel *on)
{
	return poll(&(struct pollfd){.fd = on->fd, .events = POLLIN}, 1, 0);
}

static struct rdma_cm_id *listening(struct rdma_event_channel *on, int backlog)
{
	struct rdma_cm_id *id = new_id(on, RDMA_PS_TCP);

	OK(rdma_bind_addr(id, address));
	OK(rdma_listen(id, backlog));
	loopback.sin_port = rdma_get_src_port(id);
	return id;
}

/* No QP is needed: a program may give the number of one that it manages itself. */
static struct rdma_cm_id *connecting(struct rdma_event_channel *on)
{
	struct rdma_cm_id *id = resolving(on);

	expect(on, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	OK(rdma_resolve_route(id, 1000));
	expect(on, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	OK(rdma_connect(id, &(struct rdma_conn_param){.qp_num = 17, .private_data = "ping", .private_data_len = 5}));
	return id;
}

static void readiness(void)
{
	struct rdma_cm_event *event;

	OK(fcntl(channel->fd, F_SETFL, O_NONBLOCK));
	FAILS(rdma_get_cm_event(channel, &event), EAGAIN);
	assert(!is_readable(channel));
	resolving(channel);
	resolving(channel);
	for (int left = 2; left; left--) {
		assert(is_readable(channel));
		expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
	}
	assert(!is_readable(channel));
	OK(rdma_destroy_id(resolving(channel)));
	assert(!is_readable(channel));
	FAILS(rdma_get_cm_event(channel, &event), EAGAIN);
}

static void edges(void)
{
	struct epoll_event ready = {.events = EPOLLIN | EPOLLET};
	int epoll = epoll_create1(0);

	OK(epoll_ctl(epoll, EPOLL_CTL_ADD, channel->fd, &ready));
	for (int round = 0; round < 3; round++) {
		assert(epoll_wait(epoll, &ready, 1, 0) == 0);
		resolving(channel);
		assert(epoll_wait(epoll, &ready, 1, 0) == 1);
	}
}

static void *read_one(void *unused)
{
	struct rdma_cm_event *event;

	OK(rdma_get_cm_event(channel, &event));
	return event->id;
}

static void threads(void)
{
	pthread_t readers[4];
	uintptr_t owed = 0;
	void *id;

	for (int n = 0; n < 4; n++)
		OK(pthread_create(&readers[n], NULL, read_one, NULL));
	usleep(50000);
	OK(pthread_cancel(readers[0]));
	OK(pthread_join(readers[0], &id));
	assert(id == PTHREAD_CANCELED);
	for (int n = 1; n < 4; n++)
		owed += (uintptr_t)resolving(channel);
	for (int n = 1; n < 4; n++) {
		OK(pthread_join(readers[n], &id));
		owed -= (uintptr_t)id;
	}
	assert(!owed && !is_readable(channel));
}

static void ignore(int number)
{
}

static void signals(void)
{
	struct itimerval often = {.it_value.tv_usec = 50000, .it_interval.tv_usec = 50000};
	struct rdma_cm_event *event;

	OK(sigaction(SIGALRM, &(struct sigaction){.sa_handler = ignore}, NULL));
	OK(setitimer(ITIMER_REAL, &often, NULL));
	FAILS(rdma_get_cm_event(channel, &event), EINTR);
	resolving(channel);
	expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED, 0);
}

static void migration(void)
{
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_id *staying = resolving(channel), *moving = resolving(channel);

	OK(rdma_migrate_id(moving, other));
	assert(expect(other, RDMA_CM_EVENT_ADDR_RESOLVED, 0) == moving);
	assert(expect(channel, RDMA_CM_EVENT_ADDR_RESOLVED, 0) == staying);
	OK(rdma_resolve_route(moving, 1000));
	assert(!is_readable(channel));
	expect(other, RDMA_CM_EVENT_ROUTE_RESOLVED, 0);
	OK(rdma_destroy_id(moving));
}

static void handshake(void)
{
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_id *listener = listening(other, 0), *client = connecting(channel), *server;

	server = expect(other, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	assert(last.listen_id == listener && last.param.conn.qp_num == 17 && !strcmp(private_data, "ping"));
	assert(server->verbs == client->verbs && server->port_num == 1 && server->route.num_paths == 1);
	assert(rdma_get_dst_port(server) == rdma_get_src_port(client));
	assert(client->route.addr.src_sin.sin_addr.s_addr == loopback.sin_addr.s_addr);
	OK(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 18, .private_data = "pong", .private_data_len = 5}));
	expect(channel, RDMA_CM_EVENT_CONNECT_RESPONSE, 0);
	assert(last.param.conn.qp_num == 18 && !strcmp(private_data, "pong") && !is_readable(other));
	OK(rdma_establish(client));
	expect(other, RDMA_CM_EVENT_ESTABLISHED, 0);
	FAILS(rdma_notify(server, IBV_EVENT_COMM_EST), EISCONN);
	OK(rdma_disconnect(client));
	expect(other, RDMA_CM_EVENT_DISCONNECTED, 0);
	OK(rdma_destroy_id(server));
	expect(channel, RDMA_CM_EVENT_DISCONNECTED, 0);
}

static void backlog(void)
{
	struct rdma_event_channel *other = rdma_create_event_channel();
	struct rdma_cm_id *listener = listening(other, 1), *first = connecting(channel), *second = connecting(channel);

	OK(rdma_reject(expect(other, RDMA_CM_EVENT_CONNECT_REQUEST, 0), "full", 5));
	assert(expect(channel, RDMA_CM_EVENT_REJECTED, 28) == first && !strcmp(private_data, "full"));
	assert(poll(&(struct pollfd){.fd = other->fd, .events = POLLIN}, 1, -1) == 1);
	OK(rdma_destroy_id(listener));
	assert(expect(channel, RDMA_CM_EVENT_REJECTED, 28) == second);
	connecting(channel);
	expect(channel, RDMA_CM_EVENT_REJECTED, 8);
}

static void death(void)
{
	struct rdma_cm_id *server;
	pid_t child;

	listening(channel, 0);
	if (!(child = fork())) {
		struct rdma_event_channel *own = rdma_create_event_channel();

		connecting(own);
		OK(rdma_establish(expect(own, RDMA_CM_EVENT_CONNECT_RESPONSE, 0)));
		read_one(channel = own);
	}
	server = expect(channel, RDMA_CM_EVENT_CONNECT_REQUEST, 0);
	OK(rdma_accept(server, &(struct rdma_conn_param){.qp_num = 18}));
	expect(channel, RDMA_CM_EVENT_ESTABLISHED, 0);
	OK(kill(child, SIGKILL));
	assert(expect(channel, RDMA_CM_EVENT_DISCONNECTED, 0) == server && wait(NULL) == child);
}

static void options(void)
{
	struct rdma_cm_id *first = new_id(channel, RDMA_PS_TCP), *second = new_id(channel, RDMA_PS_TCP);
	int on = 1;

	loopback.sin_port = htons(7471);
	FAILS(rdma_set_option(first, RDMA_OPTION_ID, RDMA_OPTION_ID_TOS, &on, sizeof on), EINVAL);
	FAILS(rdma_set_option(first, RDMA_OPTION_ID, 99, &on, sizeof on), ENOSYS);
	OK(rdma_set_option(first, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on));
	OK(rdma_bind_addr(first, address));
	FAILS(rdma_bind_addr(second, address), EADDRINUSE);
	OK(rdma_set_option(second, RDMA_OPTION_ID, RDMA_OPTION_ID_REUSEADDR, &on, sizeof on));
	OK(rdma_bind_addr(second, address));
}

static void membership(void)
{
	struct sockaddr_in group = {.sin_family = AF_INET, .sin_addr.s_addr = inet_addr("239.1.2.3")};
	struct rdma_cm_id *id = new_id(channel, RDMA_PS_UDP);

	OK(rdma_bind_addr(id, address));
	OK(rdma_join_multicast(id, (struct sockaddr *)&group, NULL));
	OK(rdma_leave_multicast(id, (struct sockaddr *)&group));
	assert(!is_readable(channel));
	OK(rdma_join_multicast(id, (struct sockaddr *)&group, &group));
	assert(expect(channel, RDMA_CM_EVENT_MULTICAST_JOIN, 0) == id && last.param.ud.private_data == &group);
	OK(rdma_destroy_id(id));
}

/* Commands of small random numbers, which often name a real identifier or state. None may fault the supervisor. */
static void nonsense(void)
{
	static uint32_t command[80], response[128];
	struct rdma_event_channel *ends[] = {channel, rdma_create_event_channel()};
	int served = 0;

	listening(ends[1], 0);
	for (int n = 0; n < 5; n++)
		connecting(ends[0]);
	for (int n = 0; n < 2; n++)
		OK(fcntl(ends[n]->fd, F_SETFL, O_NONBLOCK));
	srand(1);
	for (int round = 0; round < 4000; round++) {
		for (int n = 0; n < 80; n++)
			command[n] = rand() % 3 ? rand() % 12 : rand();
		command[0] = rand() % 24;
		if (command[0] >= 1 && command[0] <= 3) /* These would undo the set-up, or name random addresses. */
			continue;
		command[1] = rand() % 8 ? sizeof response << 16 : rand();
		if (rand() % 2)
			memcpy(&command[2], &(void *){response}, sizeof(void *));
		if (write(ends[round % 2]->fd, command, rand() % 8 ? sizeof command : rand() % sizeof command) >= 0)
			served++;
		else
			assert(errno != EIO);
	}
	assert(served > 20);
}

int main(int argc, char **argv)
{
#define SCENARIO(name) if (!strcmp(argv[1], #name)) return name(), 0
	loopback.sin_addr.s_addr = htonl(INADDR_LOOPBACK);
	setbuf(stdout, NULL);
	assert((channel = rdma_create_event_channel()));
	SCENARIO(readiness);
	SCENARIO(edges);
	SCENARIO(threads);
	SCENARIO(signals);
	SCENARIO(migration);
	SCENARIO(handshake);
	SCENARIO(backlog);
	SCENARIO(death);
	SCENARIO(options);
	SCENARIO(membership);
	SCENARIO(nonsense);
	return 2;
}
