/* Preloaded, this makes the loopback interface look like an ordinary one, and the only one that is up.
 * libfabric skips loopback interfaces, and a test should not depend on the host's others.
 */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ifaddrs.h>
#include <net/if.h>

int getifaddrs(struct ifaddrs **first)
{
	int (*real)(struct ifaddrs **) = dlsym(RTLD_NEXT, "getifaddrs");

	if (real(first))
		return -1;
	for (struct ifaddrs *interface = *first; interface; interface = interface->ifa_next)
		interface->ifa_flags &= interface->ifa_flags & IFF_LOOPBACK ? ~IFF_LOOPBACK : ~IFF_UP;
	return 0;
}
