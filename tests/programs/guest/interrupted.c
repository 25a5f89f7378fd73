/* Counts the calls that fail while a handler without SA_RESTART runs all the time. */
#include <errno.h>
#include <fcntl.h>
#include <signal.h>
#include <stdio.h>
#include <sys/stat.h>
#include <sys/time.h>
#include <unistd.h>

static volatile int signals;

static void count(int number)
{
	signals++;
}

int main(int argc, char **argv)
{
	int failures = 0;
	struct stat status;
	char byte;

	sigaction(SIGALRM, &(struct sigaction){ .sa_handler = count }, NULL);
	setitimer(ITIMER_REAL, &(struct itimerval){ { 0, 500 }, { 0, 500 } }, NULL);
	while (signals < 400) {
		int fd = open("/sys/class/infiniband_verbs/abi_version", O_RDONLY);
		failures += fd < 0 || fstat(fd, &status) || stat("/etc", &status) || access("/etc", R_OK);
		close(fd);
	}
	printf("failures %d\n", failures);

	/* These two wait for real, so the signal must still end them. */
	printf("fifo %d\n", open(argv[1], O_RDONLY) < 0 && errno == EINTR);
	printf("read %d\n", read(open(argv[1], O_RDWR), &byte, 1) < 0 && errno == EINTR);
	return 0;
}
