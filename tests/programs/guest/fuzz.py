"""Sends a device seeded random commands, by write and by ioctl, and prints how they were answered."""

import collections
import ctypes
import errno
import fcntl
import json
import os
import random
import struct
import sys

from endpoint import Endpoint, connected_pair

VERBS_IOCTL = 0xC0181B01
EXTENDED = 0x80000000
LIMIT = 1 << 20

# Both the responses and any rings that a command manages to make stay inside this buffer.
arena = ctypes.create_string_buffer(4 * LIMIT)
ARENA = (ctypes.addressof(arena) + 4095) & ~4095
dice = random.Random(int(sys.argv[1]))


def word():
    if dice.random() < 0.15:
        return struct.pack("Q", dice.choice([ARENA + 4096, ARENA + LIMIT, 8, (1 << 64) - 1, dice.getrandbits(64)]))
    return struct.pack("2I", *(dice.choice([0, 0, 0, 1, 1, 2, 2, 3, 4, 6, 16, 64, 0xFFFFFFFF]) for _ in range(2)))


def code():
    return dice.choice([dice.randrange(42), EXTENDED | dice.choice([1, 18, 24, 26, *range(50, 59)])])


def random_write(fd):
    body, command = b"".join(word() for _ in range(dice.randrange(24))), code()
    response = dice.choice([ARENA] * 9 + [16])
    if command & EXTENDED:
        vendor = dice.randrange(len(body) // 8 + 1)
        data = struct.pack("IHHQHHI", command, len(body) // 8 - vendor, 48, response, vendor, 8, 0) + body
    else:
        body = dice.choice([struct.pack("Q", response) + body] * 3 + [body])
        data = struct.pack("IHH", command, len(body) // 4 + 2, dice.choice([0, 64, 64, 64])) + body
    os.write(fd, data[: dice.choice([len(data)] * 19 + [dice.randrange(len(data))])])


def random_ioctl(fd):
    attributes = [
        struct.pack("4HQ", number, dice.choice([0, 4, 8, 32, 200]), 1, 0, dice.choice([ARENA, 16, 0, 1, code()]))
        for number in dice.sample([0, 1, 2, 3, 0x1000, 0x1001], dice.randrange(7))
    ]
    length = 24 + 16 * len(attributes) + dice.choice([0] * 19 + [8])
    header = struct.pack("4HQ2I", length, dice.choice([0, 0, 0, 3, 7, 99]), dice.randrange(8), len(attributes), 0, 0, 0)
    fcntl.ioctl(fd, VERBS_IOCTL, bytearray(header + b"".join(attributes)))


def random_rings(victim):
    """Makes a CQ, an SRQ and a QP with sound generic parts and random vendor parts."""
    fd, pd = victim.context.cmd_fd, victim.pd.handle
    cq = dice.randrange(8)
    cores = {18: struct.pack("Q4I", 0, 15, 0, 0xFFFFFFFF, 0), 32: struct.pack("Q4I", 0, pd, 15, 1, 0)}
    cores[24] = struct.pack("Q9I4B", 0, pd, cq, cq, 0, 16, 16, 1, 1, 0, 0, dice.choice([2, 3, 4]), 0, 0)
    command = dice.choice(list(cores))
    places = [struct.pack("Q", ARENA + 4096 * dice.randrange(1, 99)) for _ in range(2)]
    body = struct.pack("Q", ARENA) + cores[command] + b"".join(places + [word() for _ in range(6)])
    os.write(fd, struct.pack("IHH", command, len(body) // 4 + 2, 64) + body)


def main(rounds):
    answers = collections.Counter()
    victims = []
    for _ in range(rounds):
        victims.append(Endpoint())
        fresh = os.open("/dev/infiniband/uverbs0", os.O_RDWR)
        for fd in [victims[-1].context.cmd_fd] * 300 + [fresh] * 20:
            try:
                dice.choice([random_write] * 3 + [random_ioctl, lambda _: random_rings(victims[-1])])(fd)
                answers["done"] += 1
            except OSError as refusal:
                answers[errno.errorcode[refusal.errno]] += 1
        os.close(fresh)
    sender, _receiver = connected_pair()
    sender.post(opcode=0)
    print(json.dumps({**answers, "afterwards": sender.status()}), flush=True)
    os._exit(0)  # libibverbs would be confused by the objects that were destroyed behind its back.


main(int(sys.argv[2]))
