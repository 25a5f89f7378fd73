"""The attribute structures of queue pairs and addresses."""

from attrs import Factory, field, frozen

from hcaframe.abi.enums import MTU, Access, QPState
from hcaframe.errors import invalid, require_range


@frozen(kw_only=True)
class QPCap:
    """Queue sizes: asked for in `create_qp`, and granted in `qp.cap`."""

    max_send_wr: int = 16
    max_recv_wr: int = 16
    max_send_sge: int = 1
    max_recv_sge: int = 1
    max_inline_data: int = 0


@frozen(kw_only=True)
class GlobalRoute:
    """The global part of an address. `dgid` is 16 bytes."""

    dgid: bytes = bytes(16)
    flow_label: int = 0
    sgid_index: int = 0
    hop_limit: int = 1
    traffic_class: int = 0


_NO_ROUTE = GlobalRoute()


def check_gid(name: str, gid: object) -> None:
    if not isinstance(gid, bytes) or len(gid) != 16:
        raise invalid(f"{name} is {gid!r}, and must be a bytes object of length 16")


@frozen(kw_only=True, cache_hash=True)
class AHAttr:
    """An address vector. It is global when it is given a `grh`."""

    dlid: int = 0
    sl: int = 0
    src_path_bits: int = 0
    static_rate: int = 0
    port_num: int = 1
    grh: GlobalRoute = _NO_ROUTE
    is_global: bool = field(default=Factory(lambda self: self.grh is not _NO_ROUTE, takes_self=True))

    def check_widths(self) -> None:
        """Refuse with EINVAL a value that is too wide for its field on the wire."""
        for name, highest in (("dlid", 0xFFFF), ("sl", 15), ("src_path_bits", 127), ("static_rate", 255)):
            require_range(name, getattr(self, name), highest)
        if not isinstance(self.grh, GlobalRoute):
            raise invalid(f"grh is {self.grh!r}, and must be a GlobalRoute; leave it out for a local address")
        if not self.is_global:
            return
        check_gid("dgid", self.grh.dgid)
        for name, highest in (("flow_label", 0xFFFFF), ("sgid_index", 255), ("hop_limit", 255), ("traffic_class", 255)):
            require_range(name, getattr(self.grh, name), highest)


@frozen(kw_only=True)
class QPAttr:
    """What `qp.modify` has set so far. The names are those of `struct ibv_qp_attr`."""

    qp_state: QPState = QPState.RESET
    path_mtu: MTU = MTU.MTU_256
    path_mig_state: int = 0
    qkey: int = 0
    rq_psn: int = 0
    sq_psn: int = 0
    dest_qp_num: int = 0
    qp_access_flags: Access = Access(0)  # noqa: RUF009
    ah_attr: AHAttr = AHAttr()
    pkey_index: int = 0
    en_sqd_async_notify: int = 0
    sq_draining: bool = False
    max_rd_atomic: int = 0
    max_dest_rd_atomic: int = 0
    min_rnr_timer: int = 0
    port_num: int = 1
    timeout: int = 0
    retry_cnt: int = 0
    rnr_retry: int = 0
