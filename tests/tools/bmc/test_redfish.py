"""Boots, media and power against the stand-ins."""

import pytest

from tests.tools.bmc import vendor_standins as vendors
from tests.tools.bmc.hosts import bmc_at, failure
from tests.tools.bmc.redfish_standin import MODE, ROOT, SYSTEM, UUID, Refusal, Standard

ISO = "http://installer.invalid/unguessable/w1.iso"


def boot_image(bmc):
    bmc.boot_from_image(ISO)


def variant(base=Standard, **attributes):
    return type("Variant", (base,), attributes)


class TwoHosts(Standard):
    systems = (f"{ROOT}/Systems/Node2", SYSTEM)

    def read(self, path):
        return super().read(SYSTEM if path in self.systems else path)


def refusing(*reply, **more):
    def refuse(*_):
        raise Refusal(*reply, **more)

    return refuse


@pytest.mark.parametrize("vendor", vendors.ALL, ids=lambda vendor: vendor.__name__)
def test_each_vendor_boots_an_image_and_the_network_once(serve, vendor):
    machine = serve(vendor)
    machine.images |= {name: "http://old.invalid/x.iso" for name, kind in machine.slots if kind == "CD"}
    with bmc_at(machine.address) as bmc:
        bmc.check("image")
        bmc.check("pxe")
        assert machine.changes == []
        bmc.boot_from_image(ISO)
        bmc.power_cycle()
        bmc.eject_media()
        bmc.power_off()
        bmc.boot_from_network()
        bmc.power_cycle()
    assert machine.booted == [ISO, "disk", "network", "disk"]
    assert (machine.power, machine.boot[MODE]) == ("On", "UEFI")
    assert not any(machine.images.values())
    assert not machine.sessions


@pytest.mark.parametrize("done", range(5))
def test_an_image_boot_can_be_repeated_from_wherever_it_was_killed(serve, done):
    machine = serve()
    with bmc_at(machine.address) as bmc:
        steps = [
            bmc.power_off,
            lambda: bmc.insert_media(ISO + "?old"),
            lambda: bmc.set_next_boot("cd"),
            bmc.power_on,
        ]
        for step in steps[:done]:
            step()
    with bmc_at(machine.address) as bmc:
        bmc.boot_from_image(ISO)
    assert (machine.booted[-1], machine.power) == (ISO, "On")


def test_lost_answers_do_not_fail_or_double_the_boot(serve):
    class Lossy(Standard):
        def post(self, path, body):
            super().post(path, body)
            raise ConnectionResetError

    machine = serve(Lossy)
    with bmc_at(machine.address) as bmc:
        bmc.boot_from_image(ISO)
    assert machine.booted == [ISO]


def test_a_slow_power_change_is_waited_for(serve):
    class Slow(Standard):
        looks = 0

        def reset(self, kind):
            super().reset(kind)
            self.looks = 3

        def system(self):
            self.looks -= 1
            return super().system() | ({"PowerState": f"Powering{self.power}"} if self.looks > 0 else {})

    machine = serve(Slow)
    with bmc_at(machine.address) as bmc:
        bmc.power_off()
        assert bmc.power() == "off"


@pytest.mark.parametrize(
    ("vendor", "serials"), [(Standard, ["SN48151623"]), (vendors.Idrac9, ["SN48151623", "B5W4342"])]
)
def test_only_dells_sku_is_a_serial(serve, vendor, serials):
    with bmc_at(serve(vendor).address) as bmc:
        assert bmc.identity() == {"uuid": UUID, "serials": serials}


def test_the_boot_mode_is_set_when_asked_for(serve):
    machine = serve()
    with bmc_at(machine.address, bmc_boot_mode="legacy") as bmc:
        bmc.boot_from_network()
    assert (machine.booted, machine.boot[MODE]) == (["network"], "Legacy")


@pytest.mark.parametrize(
    ("kind", "action", "said"),
    [
        (variant(slots=(("Floppy", "Floppy"),)), boot_image, "no virtual CD drive"),
        (variant(media_owner="/nowhere"), boot_image, "no virtual CD drive"),
        (variant(targets=("Pxe", "Hdd")), boot_image, "cannot boot from Cd or UsbCd; it offers Pxe, Hdd"),
        (variant(targets=("Cd",)), lambda bmc: bmc.boot_from_network(), "cannot boot from Pxe"),
        (variant(resets=("ForceOff", "Nmi")), boot_image, "neither On nor ForceOn"),
        (TwoHosts, boot_image, "it has Node2, 1"),
    ],
)
def test_what_cannot_work_is_found_before_any_change(serve, kind, action, said):
    machine = serve(kind)
    assert said in failure(machine.address, action)
    assert (machine.changes, machine.sessions) == ([], set())


def test_one_of_several_systems_is_chosen_by_id(serve):
    machine = serve(TwoHosts)
    with bmc_at(machine.address, bmc_system="1") as bmc:
        assert bmc.power() == "on"
    assert "has no system 2" in failure(machine.address, bmc_system="2")


@pytest.mark.parametrize(
    ("kind", "said"),
    [
        (variant(insert=refusing(400, "iLO.2.15.LicenseKeyRequired")), "Install the BMC's licence"),
        (variant(insert=refusing(500, message=f"Cannot fetch {ISO}\x1b[2J")), "BMC can reach the address"),
        (variant(insert=lambda *_: (500, b"<html>")), "HTTP 500"),
        (variant(insert=lambda *_: None), "did not attach it"),
        (variant(reset=lambda *_: None), "reports the power as on, 1 s after it was told off"),
        (
            variant(vendors.Dgx, looks_until_drives=10**6),
            "no virtual CD drive after remote media was turned on",
        ),
        (variant(reset=refusing(403)), "Give operator the right"),
        (variant(set_boot=refusing(503)), "stayed busy"),
        (variant(vendors.Idrac9, job_result=("Exception", "Critical", "Import failed.")), "Import failed"),
    ],
)
def test_a_failed_boot_says_why_and_starts_nothing(serve, kind, said):
    machine = serve(kind)
    machine.complaints = []
    message = failure(machine.address, boot_image, bmc_timeout=1)
    assert said in message
    assert "unguessable" not in message
    assert message.isprintable()
    assert (machine.booted, machine.sessions) == ([], set())


def test_an_eject_that_does_not_happen_is_a_failure(serve):
    machine = serve(variant(eject=refusing(500)))
    machine.images["Cd"] = ISO
    assert "does not eject" in failure(machine.address, lambda bmc: bmc.eject_media(), bmc_timeout=1)


def test_a_supermicro_that_lists_no_targets_is_tried_all_the_same(serve):
    class Unlisting(Standard):
        manufacturer = "Supermicro"

        def system(self):
            return super().system() | {"Boot": self.boot}

    machine = serve(Unlisting)
    with bmc_at(machine.address) as bmc:
        bmc.boot_from_image(ISO)
    assert machine.booted == [ISO]


@pytest.mark.parametrize(
    ("protocols", "verifies", "said"),
    [(["NFS", "HTTP"], False, "reimage_serve_http=true"), (["HTTPS"], True, "VerifyCertificate")],
)
def test_a_drive_that_cannot_take_our_https_is_refused_before_any_change(serve, protocols, verifies, said):
    def slot(self, path, name):
        drive = Standard.slot(self, path, name) | {"VerifyCertificate": verifies}
        drive["Actions"]["#VirtualMedia.InsertMedia"]["TransferProtocolType@Redfish.AllowableValues"] = (
            protocols
        )
        return drive

    machine = serve(variant(slot=slot))

    assert said in failure(machine.address, boot_image)
    assert machine.changes == []
    with bmc_at(machine.address, reimage_serve_http=True) as bmc:
        boot_image(bmc)
    assert ISO in machine.images.values()
