"""Captures, as Wireshark's dissector reads them."""

import struct
import subprocess
import zlib

import pytest

import hcaframe
from hcaframe import (
    MTU,
    Access,
    AHAttr,
    Config,
    Fabric,
    GlobalRoute,
    MWType,
    Opcode,
    QPCap,
    QPType,
    RecvWR,
    SendFlags,
    SendWR,
    WCStatus,
)
from hcaframe.inspect.capture import Capture, crc
from tests.programs.support import require

RIGHTS = Access.LOCAL_WRITE | Access.REMOTE_WRITE | Access.REMOTE_READ | Access.REMOTE_ATOMIC | Access.MW_BIND
FIRST_PSN = 0xFFFFFE
#: The link layer, the index of the GIDs, and the protocols that stand before the BTH.
LINKS = {
    "infiniband": ("infiniband", None, "erf:infiniband"),
    "infiniband-grh": ("infiniband", 0, "erf:infiniband"),
    "roce-v1": ("ethernet", 0, "eth:ethertype:infiniband"),
    "roce-v2-ipv6": ("ethernet", 1, "eth:ethertype:ipv6:udp:infiniband"),
    "roce-v2-ipv4": ("ethernet", 3, "eth:ethertype:ip:udp:infiniband"),
}
FIELDS = {
    "protocols": "frame.protocols",
    "expert": "_ws.expert",
    **{name: f"infiniband.bth.{name}" for name in ("opcode", "psn", "destqp", "padcnt", "se", "a")},
    **{name: f"infiniband.reth.{name}" for name in ("va", "r_key", "dmalen")},
    **{name: f"infiniband.aeth.{name}" for name in ("syndrome", "msn")},
    **{name: f"infiniband.atomiceth.{name}" for name in ("swapdt", "cmpdt")},
    **{name: f"infiniband.deth.{name}" for name in ("q_key", "srcqp")},
    "original": "infiniband.atomicacketh.origremdt",
    "imm": "infiniband.immdt",
    "invalidate": "infiniband.ieth",
    "length": "data.len",
}


class End:
    def __init__(self, fabric, link_layer, variant="connectx5"):
        self.device = hcaframe.open_device(variant, fabric=fabric, config=Config(), link_layer=link_layer)
        self.pd, self.cq = self.device.alloc_pd(), self.device.create_cq(256)
        self.mr = self.pd.reg_mr(bytearray(b"\xee" * 1024), RIGHTS)

    def qp(self, qp_type):
        return self.pd.create_qp(qp_type, send_cq=self.cq, recv_cq=self.cq, cap=QPCap(), sq_sig_all=True)

    def path(self, gid_index):
        lid = self.device.query_port().lid
        if gid_index is None:
            return AHAttr(dlid=lid)
        route = GlobalRoute(
            dgid=self.device.query_gid(1, gid_index), sgid_index=gid_index, traffic_class=8, hop_limit=9
        )
        return AHAttr(dlid=lid, grh=route)


class Link:
    def __init__(self, fabric, name):
        link_layer, self.gid_index, _ = LINKS[name]
        self.a, self.b = End(fabric, link_layer), End(fabric, link_layer)

    def connect(self, qp_type, receives=16, **of_responder):
        self.requester, self.responder = self.a.qp(qp_type), self.b.qp(qp_type)
        common = {"path_mtu": MTU.MTU_256, "sq_psn": FIRST_PSN, "rq_psn": FIRST_PSN, "rnr_retry": 0, "retry_cnt": 0}
        hcaframe.bring_up(self.requester, self.responder, ah_attr=self.b.path(self.gid_index), **common)
        hcaframe.bring_up(self.responder, self.requester, ah_attr=self.a.path(self.gid_index), **common | of_responder)
        self.responder.post_recv([RecvWR(0, [self.b.mr.sge()])] * receives)

    def send(self, opcode, length, **fields):
        fields = {"remote_addr": self.b.mr.addr, "rkey": self.b.mr.rkey, "imm_data": 0x01020304} | fields
        self.requester.post_send(SendWR(0, opcode, fields.pop("sg_list", [self.a.mr.sge(0, length)]), **fields))
        return self.a.cq.wait()[0].status

    def window_key(self):
        window = self.b.pd.alloc_mw(MWType.TYPE_2)
        self.responder.post_send(window.bind_request(self.b.mr, Access.REMOTE_WRITE))
        return window.rkey


def dissect(path):
    require("tshark")
    fields = [argument for field in FIELDS.values() for argument in ("-e", field)]
    checksums = ["-o", "ip.check_checksum:TRUE", "-o", "udp.check_checksum:TRUE"]
    command = ["tshark", "-r", path, *checksums, "-T", "fields", "-E", "occurrence=f", *fields]
    lines = subprocess.run(command, capture_output=True, text=True, check=True, timeout=60).stdout.splitlines()
    packets = [{name: value for name, value in zip(FIELDS, line.split("\t"), strict=True) if value} for line in lines]
    for packet in packets:
        assert "malformed" not in packet["protocols"], packet
        assert "expert" not in packet, packet
        for name in packet.keys() - {"protocols"}:
            packet[name] = int(packet[name], 16 if name in ("imm", "invalidate") else 0)
    return packets


def records(path):
    data, at = path.read_bytes(), 24
    while at < len(data):
        (length,) = struct.unpack_from("<I", data, at + 8)
        yield data[at + 16 : at + 16 + length]
        at += 16 + length


def drive_every_opcode(link):
    """Returns what each packet must show."""
    expected, mr = [], link.b.mr
    target = {"va": mr.addr, "r_key": mr.rkey}
    for qp_type, base in ((QPType.RC, 0x00), (QPType.UC, 0x20)):
        link.connect(qp_type)
        psn, msn, dest = FIRST_PSN, 0, link.responder.qp_num
        for opcode, long, only in [
            (Opcode.SEND, (0, 1, 2), 4),
            (Opcode.SEND_WITH_IMM, (0, 1, 3), 5),
            (Opcode.RDMA_WRITE, (6, 7, 8), 10),
            (Opcode.RDMA_WRITE_WITH_IMM, (6, 7, 9), 11),
            *[(Opcode.SEND_WITH_INV, (0, 1, 22), 23)] * (qp_type is QPType.RC),
        ]:
            for length, codes, sizes in ((601, long, (256, 256, 92)), (256, [only], [256])):
                key = link.window_key() if opcode is Opcode.SEND_WITH_INV else 0
                assert link.send(opcode, length, invalidate_rkey=key, flags=SendFlags.SOLICITED) is WCStatus.SUCCESS
                packets = [
                    {"opcode": base + code, "psn": (psn + n) % 2**24, "destqp": dest, "length": size, "se": 0, "a": 0}
                    for n, (code, size) in enumerate(zip(codes, sizes, strict=True))
                ]
                packets[0] |= target | {"dmalen": length} if "WRITE" in opcode.name else {}
                packets[-1] |= {"padcnt": -length % 4, "se": opcode is not Opcode.RDMA_WRITE, "a": not base}
                packets[-1] |= {"imm": 0x01020304} if "IMM" in opcode.name else {"invalidate": key} if key else {}
                psn, msn = psn + len(codes), msn + 1
                ack = {
                    "opcode": 17,
                    "psn": packets[-1]["psn"],
                    "destqp": link.requester.qp_num,
                    "syndrome": 31,
                    "msn": msn,
                }
                expected += packets + [ack] * (qp_type is QPType.RC)
    return expected + drive_fetches(link, target) + drive_datagrams(link) + drive_refusals(link)


def drive_fetches(link, target):
    link.connect(QPType.RC)
    link.send(Opcode.RDMA_READ, 600)
    link.send(Opcode.RDMA_READ, 8)
    link.b.mr.buffer[:8] = struct.pack("=Q", 5)
    link.send(Opcode.ATOMIC_CMP_AND_SWP, 8, compare_add=5, swap=77)
    link.send(Opcode.ATOMIC_FETCH_AND_ADD, 8, compare_add=3)
    return [
        {"opcode": 12, "psn": FIRST_PSN, "dmalen": 600, **target},
        {"opcode": 13, "psn": FIRST_PSN, "length": 256, "msn": 1},
        {"opcode": 14, "psn": FIRST_PSN + 1, "length": 256},
        {"opcode": 15, "psn": 0, "length": 88, "msn": 1},
        {"opcode": 12, "psn": 1, "dmalen": 8},
        {"opcode": 16, "psn": 1, "length": 8, "msn": 2},
        {"opcode": 19, "psn": 2, "cmpdt": 5, "swapdt": 77, **target},
        {"opcode": 18, "psn": 2, "original": 5},
        {"opcode": 20, "psn": 3, "cmpdt": 0, "swapdt": 3},
        {"opcode": 18, "psn": 3, "original": 77, "msn": 4},
    ]


def drive_datagrams(link):
    link.connect(QPType.UD)
    ah = link.a.pd.create_ah(link.b.path(link.gid_index))
    for opcode in (Opcode.SEND, Opcode.SEND_WITH_IMM):
        link.send(opcode, 600, ah=ah, remote_qpn=link.responder.qp_num, remote_qkey=hcaframe.DEFAULT_QKEY)
    common = {"q_key": hcaframe.DEFAULT_QKEY, "srcqp": link.requester.qp_num, "length": 600}
    return [{"opcode": 0x64, **common}, {"opcode": 0x65, "imm": 0x01020304, **common}]


def drive_refusals(link):
    link.connect(QPType.RC, receives=0, min_rnr_timer=7)
    assert link.send(Opcode.SEND, 16) is WCStatus.RNR_RETRY_EXC_ERR
    link.connect(QPType.RC, rq_psn=FIRST_PSN - 5)
    assert link.send(Opcode.SEND, 16) is WCStatus.RETRY_EXC_ERR
    link.connect(QPType.RC)
    assert link.send(Opcode.ATOMIC_FETCH_AND_ADD, 8, remote_addr=link.b.mr.addr + 1) is WCStatus.REM_INV_REQ_ERR
    link.connect(QPType.RC)
    assert link.send(Opcode.RDMA_WRITE, 8, rkey=1) is WCStatus.REM_ACCESS_ERR
    link.connect(QPType.RC, receives=0)
    link.responder.post_recv(RecvWR(0, [hcaframe.SGE(8, 16, 8)]))
    assert link.send(Opcode.SEND, 16) is WCStatus.REM_OP_ERR
    naks = [
        (4, 0x27, FIRST_PSN),
        (4, 0x60, FIRST_PSN - 5),
        (20, 0x61, FIRST_PSN),
        (10, 0x62, FIRST_PSN),
        (4, 0x63, FIRST_PSN),
    ]
    return [
        packet
        for opcode, syndrome, psn in naks
        for packet in ({"opcode": opcode}, {"opcode": 17, "syndrome": syndrome, "psn": psn, "msn": 0})
    ]


@pytest.mark.parametrize("name", LINKS)
def test_tshark_dissects_every_opcode(name, tmp_path):
    with Fabric() as fabric, Capture(fabric, tmp_path / "all.pcap") as capture:
        expected = drive_every_opcode(Link(fabric, name))
    packets = dissect(tmp_path / "all.pcap")
    assert len(packets) == len(expected) == capture.packets
    assert [
        {key: packet.get(key) for key in wanted} for packet, wanted in zip(packets, expected, strict=True)
    ] == expected
    assert {packet["opcode"] for packet in packets} == {*range(21), 22, 23, *range(0x20, 0x2C), 0x64, 0x65}
    assert all(packet["protocols"].startswith(LINKS[name][2]) for packet in packets)


def test_the_crcs_of_the_specifications_example():
    """Section 7.8.4, as the Linux RDMA list quotes it."""
    packet = bytes.fromhex(
        "7012375c000e17d2 0a2024870087b1b3000dec2a 01710a1c015d400238f27a050000000e bb884d85fd5cfba4728bc0690ed40000"
    )
    assert crc.icrc(packet, crc.LOCAL_MASK).hex() == "9625b75a"
    assert crc.vcrc(packet + bytes.fromhex("9625b75a")).hex() == "45fa"


#: For each link: where the packet starts in a record, what follows its ICRC, and the bytes that count as ones.
VARIANT_BYTES = {
    "infiniband": (16, 2, {0: 0xF0, 12: 0xFF}),
    "infiniband-grh": (16, 2, dict.fromkeys([*range(8), 9, 10, 11, 15, 52], 0xFF) | {8: 0x0F}),
    "roce-v1": (6, 0, dict.fromkeys([*range(8), 9, 10, 11, 15, 52], 0xFF) | {8: 0x0F}),
    "roce-v2-ipv6": (6, 0, dict.fromkeys([*range(8), 9, 10, 11, 15, 54, 55, 60], 0xFF) | {8: 0x0F}),
    "roce-v2-ipv4": (6, 0, dict.fromkeys([*range(8), 9, 16, 18, 19, 34, 35, 40], 0xFF)),
}


@pytest.mark.parametrize("name", LINKS)
def test_each_packet_ends_with_its_icrc(name, tmp_path):
    with Fabric() as fabric, Capture(fabric, tmp_path / "all.pcap"):
        count = len(drive_every_opcode(Link(fabric, name)))
    start, trailer, ones = VARIANT_BYTES[name]
    residues = []
    for record in records(tmp_path / "all.pcap"):
        packet = bytearray(record[start : len(record) - trailer])
        for at, mask in ones.items():
            packet[at] |= mask
        residues.append(zlib.crc32(packet))
    assert residues == [0x2144DF1C] * count  # the CRC-32 of anything that ends with its own


def test_a_retry_is_seen_again_after_the_timeout_and_both_link_layers_share_a_file(tmp_path):
    with Fabric() as fabric:
        links = [Link(fabric, "roce-v2-ipv4"), Link(fabric, "infiniband")]
        with Capture(fabric, tmp_path / "mixed.pcap"):
            for link in links:
                link.requester, responder = link.a.qp(QPType.RC), link.b.qp(QPType.RC)
                hcaframe.connect(link.requester, responder)
                fabric.inject("drop_ack", count=1)
                assert link.send(Opcode.RDMA_WRITE, 8) is WCStatus.SUCCESS
    packets = dissect(tmp_path / "mixed.pcap")
    assert [(p["opcode"], p["psn"], p.get("msn")) for p in packets] == [(10, 0, None), (17, 0, 1)] * 4
    assert ["udp" in packet["protocols"] for packet in packets] == [True] * 4 + [False] * 4
    assert int.from_bytes(list(records(tmp_path / "mixed.pcap"))[2][:8], "little") / 2**32 == pytest.approx(0.067108864)


def test_a_closed_capture_leaves_no_tap_and_a_valid_file(tmp_path):
    with Fabric() as fabric:
        capture = Capture(fabric, tmp_path / "empty.pcap")
        capture.close()
        capture.close()
        assert fabric.taps == []
    assert len((tmp_path / "empty.pcap").read_bytes()) == 24


def test_packets_that_the_file_cannot_hold_are_not_lost_in_silence(tmp_path):
    with Fabric() as fabric:
        capture = Capture(fabric, tmp_path / "late.pcap")
        for name in ("roce-v2-ipv4", "infiniband"):
            link = Link(fabric, name)
            link.connect(QPType.RC)
            link.send(Opcode.SEND, 16)
        with pytest.warns(UserWarning, match="2 InfiniBand packets are not in"):
            capture.close()
