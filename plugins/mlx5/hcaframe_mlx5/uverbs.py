"""The mlx5 part of the kernel driver, so that libmlx5 itself can drive the adapter."""

from __future__ import annotations

import time
from itertools import cycle
from typing import Any

from attrs import evolve

from hcaframe.toolkit import (
    PAGE,
    AHAttr,
    Context,
    CQContext,
    CQLayout,
    CQSpec,
    LinkLayer,
    QPContext,
    QPLayout,
    QPSpec,
    QPType,
    RingLayout,
    RQLayout,
    RQSpec,
    invalid,
    next_power_of_two,
    require_range,
    unsupported,
)
from hcaframe.uverbs.provider import Provider, Register
from hcaframe_mlx5 import kernel_abi as abi
from hcaframe_mlx5.adapter.doorbell import read_doorbell
from hcaframe_mlx5.driver.sizing import srq_stride
from hcaframe_mlx5.firmware import IGNORE_OVERRUN, USER_INDEX, qp_modes, wq_modes
from hcaframe_mlx5.segments import (
    ARM_REQUEST,
    BLOCK,
    CQ_DOORBELL,
    FIRST_REGISTER,
    MAX_RECEIVE_WQE,
    MAX_SEND_WQE,
    REGISTER_SIZE,
    SEND_COUNTER,
    UNIT,
    ArmRequest,
    CqDoorbell,
    SendDoorbell,
)

#: libmlx5 numbers four registers to a page, and uses the first two. Number 0 takes no BlueFlame copies.
_STATIC_REGISTERS = (1, 4, 5)
#: Thread domains have registers of their own, two to a page.
_DYNAMIC_REGISTERS = 256
_HASH_FIELDS = 0xFF
_LOOPBACK_FLAGS = abi.QPFlags.ALLOW_SELF_LOOPBACK_UNICAST | abi.QPFlags.ALLOW_SELF_LOOPBACK_MULTICAST
_QP_FLAGS = abi.QPFlags.SCATTER_CQE | abi.QPFlags.ALLOW_SCATTER_CQE | abi.QPFlags.BFREG_INDEX | _LOOPBACK_FLAGS


def _page(mapping: abi.Mapping, index: int = 0) -> int:
    return (mapping << 8 | index) * PAGE


_CLOCK = _page(abi.Mapping.CORE_CLOCK)
#: With MLX5_SHUT_UP_BF, libmlx5 maps the same registers uncached.
_STATIC_MAPPINGS = (abi.Mapping.DOORBELLS, abi.Mapping.UNCACHED_DOORBELLS)


class Mlx5Provider(Provider):
    abi_version = abi.ABI_VERSION
    file_size = _page(abi.Mapping.CLOCK_INFO) + PAGE
    clock_khz = 1_000_000

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self._fabric = context.hca.fabric
        self._next_register = cycle(_STATIC_REGISTERS)
        self._cqe_version = 0
        self._unvisited: list[QPContext] = []

    def get_context(self, request: bytes) -> bytes:
        command = abi.GetContext.unpack(request)
        if command.flags or command.comp_mask:
            raise unsupported("DEVX is not modelled")
        profile = self.context.profile
        options: Any = self.context.options
        self._cqe_version = min(command.max_cqe_version, options.cqe_version)
        self._publish_time_of_day()
        self._watch([_page(mapping) + CQ_DOORBELL for mapping in _STATIC_MAPPINGS])
        response = abi.GetContextResponse(
            qp_tab_size=profile.max_qp,
            bf_reg_size=REGISTER_SIZE if options.blueflame else 0,
            tot_bfregs=16,
            cache_line_size=options.cache_line,
            max_sq_desc_sz=MAX_SEND_WQE,
            max_rq_desc_sz=MAX_RECEIVE_WQE,
            max_send_wqebb=profile.max_qp_wr,
            max_recv_wr=profile.max_qp_wr,
            max_srq_recv_wr=profile.max_srq_wr,
            num_ports=profile.phys_port_cnt,
            comp_mask=abi.HAS_CORE_CLOCK,
            response_length=abi.GetContextResponse.sizeof(),
            cqe_version=self._cqe_version,
            cmds_supp_uhw=abi.HAS_QUERY_DEVICE_AND_CREATE_AH,
            eth_min_inline=abi.INLINE_MODE_NONE,
            clock_info_versions=abi.CLOCK_INFO_V1,
            log_uar_size=PAGE.bit_length() - 1,
            num_uars_per_page=1,
            num_dyn_bfregs=_DYNAMIC_REGISTERS,
        )
        return bytes(response)

    def query_device(self) -> bytes:
        response = abi.QueryDeviceResponse(response_length=abi.QueryDeviceResponse.sizeof())
        if self.context.profile.link_layer is LinkLayer.ETHERNET:
            response.rx_hash_fields_mask, response.rx_hash_function = _HASH_FIELDS, abi.TOEPLITZ
        return bytes(response)

    def alloc_pd(self, pd_num: int) -> bytes:
        return bytes(abi.Number(number=pd_num))

    def create_ah(self, attr: AHAttr) -> bytes:
        mac = self.context.hca.port(attr.port_num).resolve_mac(attr.grh.dgid)
        return bytes(abi.CreateAhResponse(response_length=abi.CreateAhResponse.sizeof(), dmac=mac))

    def create_cq(self, spec: CQSpec, request: bytes) -> tuple[CQLayout, bytes]:
        command = abi.CreateCq.unpack(request)
        if command.cqe_comp_en or command.flags:
            raise unsupported("CQE compression and padding are not modelled")
        layout = _cq_layout(spec.cqe, command.buf_addr, command.cqe_size, command.db_addr)
        # A first request for an event is all zeros, so it shows only against a word that says "none yet".
        ArmRequest.pack_into(self.context.memory.window(command.db_addr + ARM_REQUEST, ArmRequest.size), 0, sequence=3)
        return layout, bytes(abi.Number(number=spec.number))

    def ignore_overrun(self, layout: CQLayout) -> CQLayout:
        return evolve(layout, extra={IGNORE_OVERRUN: True})

    def resize_cq(self, cq: CQContext, cqe: int, request: bytes) -> CQLayout:
        command = abi.ResizeCq.unpack(request)
        return evolve(_cq_layout(cqe, command.buf_addr, command.cqe_size, cq.layout.ring.record), extra=cq.layout.extra)

    def create_qp(self, spec: QPSpec, request: bytes) -> tuple[QPLayout, bytes]:
        command = abi.CreateQp.unpack(request)
        _refuse_flags("QP", command.flags & ~_QP_FLAGS.value)
        rq = self._receive_ring(command, command.rq_wqe_count, command.rq_wqe_shift)
        require_range("sq_wqe_count", command.sq_wqe_count, self.context.profile.max_qp_wr)
        sq_addr = command.sq_buf_addr if spec.qp_type is QPType.RAW_PACKET else rq.addr + rq.size
        sq = RingLayout(sq_addr, command.sq_wqe_count, BLOCK, command.db_addr + SEND_COUNTER)
        modes = qp_modes(
            spec,
            scatter=bool(command.flags & abi.QPFlags.SCATTER_CQE),
            even_unsignalled=bool(command.flags & abi.QPFlags.ALLOW_SCATTER_CQE),
        )
        cap = evolve(spec.cap, max_recv_wr=rq.slots, max_recv_sge=rq.stride // UNIT)
        layout = QPLayout(cap=cap, sq=sq, rq=rq, extra=modes | self._name(command.uidx))
        return layout, bytes(abi.Number(number=self._assign_register(command)))

    def create_srq(self, spec: RQSpec, request: bytes) -> tuple[RQLayout, bytes]:
        command = abi.CreateSrq.unpack(request)
        _refuse_flags("SRQ", command.flags)
        ring = RingLayout(
            command.buf_addr, next_power_of_two(spec.max_wr + 1), srq_stride(spec.max_sge), command.db_addr
        )
        layout = RQLayout(max_wr=ring.slots - 1, max_sge=ring.stride // UNIT - 1, ring=ring)
        return layout, bytes(abi.Number(number=spec.number))

    def create_wq(self, spec: RQSpec, request: bytes) -> tuple[RQLayout, bytes]:
        command = abi.CreateWq.unpack(request)
        _refuse_flags("WQ", command.flags | command.comp_mask)
        ring = self._receive_ring(command, command.rq_wqe_count, command.rq_wqe_shift)
        extra = wq_modes(spec) | self._name(command.user_index)
        return RQLayout(max_wr=ring.slots, max_sge=ring.stride // UNIT, ring=ring, extra=extra), b""

    def create_hashing_qp(self, request: bytes) -> tuple[bytes, int, bytes]:
        command = abi.CreateHashingQp.unpack(request)
        _refuse_flags("QP", command.flags & ~_LOOPBACK_FLAGS.value | command.comp_mask)
        if command.rx_hash_function != abi.TOEPLITZ or command.rx_hash_fields_mask & ~_HASH_FIELDS:
            raise unsupported("the only hash is Toeplitz, over the outer addresses and ports")
        return command.rx_hash_key[: command.rx_key_len], command.rx_hash_fields_mask, b""

    def doorbell(self, offset: int, data: bytes) -> QPContext | None:
        if offset % PAGE == CQ_DOORBELL:
            # A request whose consumer index is already behind earns its event at once.
            if cq := self.context.cqs.get(CqDoorbell.unpack(data).cqn):
                cq.notify(solicited=False)
            return None
        qps = self.context.qps
        if (qp := qps.get(read_doorbell(data)[1])) is None:
            # After a refused request libmlx5 rings with old bytes. Naming any QP gets every ring read.
            return next(iter(qps.values()), None)
        sender: Any = qp.sender
        sender.heard = data
        return qp

    def refresh(self) -> None:
        self.pages[_CLOCK : _CLOCK + 8] = self._ticks().to_bytes(8)
        # One QP at a time is asked whether it has work that nobody rang for.
        self._unvisited = self._unvisited or list(self.context.qps.values())
        if self._unvisited:
            self._unvisited.pop().idle()

    def _ticks(self) -> int:
        return int(self._fabric.now * 1e9)

    def _publish_time_of_day(self) -> None:
        info = bytes(abi.ClockInfo(nsec=time.time_ns(), cycles=self._ticks(), mult=1, mask=(1 << 64) - 1))
        at = _page(abi.Mapping.CLOCK_INFO)
        self.pages[at : at + len(info)] = info

    def _name(self, user_index: int) -> dict[str, int]:
        if not self._cqe_version:
            return {}
        require_range("the user index", user_index, 0xFFFFFF)
        return {USER_INDEX: user_index}

    def _receive_ring(self, buffers: abi.Buffers, slots: int, shift: int) -> RingLayout:
        require_range("rq_wqe_count", slots, self.context.profile.max_qp_wr)
        if slots:
            require_range("rq_wqe_shift", shift, MAX_RECEIVE_WQE.bit_length() - 1, UNIT.bit_length() - 1)
        return RingLayout(buffers.buf_addr, slots, 1 << shift if slots else 0, buffers.db_addr)

    def _assign_register(self, command: abi.CreateQp) -> int:
        """Choose the QP's BlueFlame register, unless it brings its own, and watch it from now on."""
        if command.flags & abi.QPFlags.BFREG_INDEX:
            number = command.bfreg_index
            require_range("bfreg_index", number, _DYNAMIC_REGISTERS - 1)
            pages, place = [_page(abi.Mapping.DYNAMIC_DOORBELLS, number // 2)], number % 2
        else:
            number = next(self._next_register)
            pages, place = [_page(mapping, number // 4) for mapping in _STATIC_MAPPINGS], number % 4
        options: Any = self.context.options
        # Without BlueFlame the registers have no size, so a page's all lie in one place.
        buffers = (2 * place, 2 * place + 1) if options.blueflame else (0,)
        self._watch([page + FIRST_REGISTER + buffer * REGISTER_SIZE // 2 for page in pages for buffer in buffers])
        return number

    def _watch(self, offsets: list[int]) -> None:
        self.registers = sorted({*self.registers, *(Register(offset, SendDoorbell.size) for offset in offsets)})


def _cq_layout(cqe: int, addr: int, stride: int, record: int | None) -> CQLayout:
    if stride not in (64, 128):
        raise invalid(f"cqe_size is {stride}, and must be 64 or 128")
    slots = next_power_of_two(cqe + 1)
    return CQLayout(cqe=slots - 1, ring=RingLayout(addr, slots, stride, record))


def _refuse_flags(kind: str, flags: int) -> None:
    if flags:
        raise unsupported(f"the mlx5 {kind} flags {flags:#x} are not modelled")
