"""Tests the log shipper's reconnect logic under faults. Try `pytest --hca-driver=all --hca-schedules=20` here."""

import pytest
from log_shipper import Replica, ReplicaLostError, Shipper

from hcaframe import WCStatus

RECORDS = [f"record {number}: {'x' * number}".encode() for number in range(40)]
pytestmark = [pytest.mark.hca_schedules(3), pytest.mark.filterwarnings("error:a fault never fired")]


@pytest.fixture
def replica(hca_device):
    return Replica(hca_device)


@pytest.fixture
def shipper(hca_open, hca_fabric, replica):
    return Shipper(hca_open, replica, sleep=hca_fabric.advance)


def errors_in_shipping(shipper, replica):
    """Whatever happens on the way, the replica must end with each record once, in order."""
    shipper.ship(RECORDS)
    assert replica.records == RECORDS
    return [wc.status for wc in shipper.errors]


def test_a_short_outage_needs_no_reconnect(shipper, replica, hca_fabric, hca_device):
    hca_fabric.inject("port_down", device=hca_device, seconds=0.15)
    assert errors_in_shipping(shipper, replica) == []


def test_a_long_outage_is_outlasted_by_backing_off(shipper, replica, hca_fabric):
    hca_fabric.inject("port_down", nth=13, seconds=2.0)
    # Each try takes 0.27 s to fail, and the pauses after them are 0.2, 0.4 and 0.8 s.
    assert errors_in_shipping(shipper, replica) == [WCStatus.RETRY_EXC_ERR] * 3


def test_a_record_whose_acknowledgements_were_all_lost_is_not_shipped_twice(shipper, replica, hca_fabric):
    hca_fabric.inject("drop_ack", nth=13, count=4)
    assert errors_in_shipping(shipper, replica) == [WCStatus.RETRY_EXC_ERR]


def test_shipping_resumes_when_the_replicas_qp_is_killed(shipper, replica, hca_fabric):
    shipper.ship(RECORDS[:10])
    hca_fabric.inject("kill", qp=replica.qp)
    shipper.ship(RECORDS[10:])
    assert replica.records == RECORDS
    assert len(shipper.errors) == 1


def test_a_device_that_had_a_fatal_error_is_opened_again(shipper, replica, hca_fabric):
    first = shipper.qp.device
    hca_fabric.inject("fatal", device=first, nth=20)
    assert errors_in_shipping(shipper, replica) == [WCStatus.WR_FLUSH_ERR]
    assert shipper.qp.device is not first


def test_a_lossy_link_loses_no_record(shipper, replica, hca_fabric):
    hca_fabric.inject("drop", probability=0.3)
    hca_fabric.inject("drop_ack", probability=0.3)
    hca_fabric.inject("duplicate", probability=0.3)
    assert set(errors_in_shipping(shipper, replica)) <= {WCStatus.RETRY_EXC_ERR}


def test_the_shipper_gives_up_on_a_replica_that_stays_away(shipper, hca_fabric, hca_device):
    hca_fabric.inject("port_down", device=hca_device)
    with pytest.raises(ReplicaLostError, match="after 6 attempts"):
        shipper.ship(RECORDS)
    assert 6 < hca_fabric.now < 10
