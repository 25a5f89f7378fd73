"""What size costs: idle objects, deep queues, huge regions and long runs."""

import gc
import logging
import mmap
from collections.abc import Iterator, Sequence
from pathlib import Path

import hcaframe
from benchmarks.api import Workload, message_loop
from benchmarks.timing import Loop, print_table, race, seconds
from hcaframe import Config, QPCap, QPType, SendWR


def main(variants: Sequence[str]) -> None:
    rows = {
        "message cost with 10,000 idle QPs and 100,000 regions, times that with two": _crowded,
        "creating the deepest QP, ms": _deepest_qp,
        "open, create and connect a pair, ms": _set_up,
        "registering 4 GiB: ms, and KiB made resident": _huge_region,
    }
    print_table("Scale", ["", *variants], ([name, *map(measure, variants)] for name, measure in rows.items()))
    print_table(f"Long runs on {variants[-1]}", ["", "growth of the resident size, KiB"], _long_runs(variants[-1]))


def _open(variant: str) -> hcaframe.Device:
    return hcaframe.open_device(variant, config=Config())


def _crowded(variant: str) -> str:
    with _open(variant) as empty, _open(variant) as crowded:
        pd, cq, buffer = crowded.alloc_pd(), crowded.create_cq(16), bytearray(64)
        cap = QPCap(max_send_wr=1, max_recv_wr=1)
        for _ in range(5_000):
            hcaframe.connect(pd.create_qp(QPType.RC, cq, cap=cap), pd.create_qp(QPType.RC, cq, cap=cap))
        for _ in range(100_000):
            pd.reg_mr(buffer)
        times = race({"empty": message_loop(empty, Workload()), "crowded": message_loop(crowded, Workload())})
    return f"{times['crowded'] / times['empty']:.2f}"


def _deepest_qp(variant: str) -> str:
    gc.collect()
    with _open(variant) as device:
        pd, cq, most = device.alloc_pd(), device.create_cq(16), device.profile.max_qp_wr

        def create(sends: int) -> None:
            cap = QPCap(max_send_wr=sends, max_recv_wr=most)
            hcaframe.bring_up(pd.create_qp(QPType.RC, cq, cap=cap), state=hcaframe.QPState.INIT)

        def is_refused(sends: int) -> bool:
            try:
                create(sends)
            except hcaframe.VerbsError:
                return True
            return False

        # A send ring may be limited by its bytes before it reaches max_qp_wr.
        sends = next(most >> halvings for halvings in range(8) if not is_refused(most >> halvings))
        return f"{min(seconds(lambda: create(sends)) for _ in range(3)) * 1e3:.1f} at {most}"


def _set_up(variant: str) -> str:
    def run(count: int) -> None:
        for _ in range(count):
            with _open(variant) as device:
                message_loop(device, Workload())

    return f"{race({'': run})[''] * 1e3:.1f}"


def _huge_region(variant: str) -> str:
    with mmap.mmap(-1, 4 << 30) as huge, _open(variant) as device:
        pd, before = device.alloc_pd(), _resident_kib()
        return f"{seconds(lambda: pd.reg_mr(huge)) * 1e3:.2f}, {_resident_kib() - before}"


def _long_runs(variant: str) -> Iterator[list[str]]:
    with _open(variant) as device:
        yield ["5 million messages", _growth(message_loop(device, Workload(batch=32)), 5_000_000 // 32)]
        pd, cq = device.alloc_pd(), device.create_cq(16)
        qp = pd.create_qp(QPType.UD, cq, sq_sig_all=True)
        hcaframe.bring_up(qp)
        wrong_qkey = SendWR(ah=pd.create_ah(hcaframe.path_to(qp)), remote_qpn=qp.qp_num, remote_qkey=1)

        def break_a_rule(count: int) -> None:
            for _ in range(count):
                qp.post_send(wrong_qkey)
                cq.poll()

        logging.getLogger("hcaframe").disabled = True
        yield ["a rule broken a million times", _growth(break_a_rule, 1_000_000)]


def _growth(loop: Loop, count: int) -> str:
    loop(1000)
    before = _resident_kib()
    loop(count)
    return str(_resident_kib() - before)


def _resident_kib() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * mmap.PAGESIZE // 1024
