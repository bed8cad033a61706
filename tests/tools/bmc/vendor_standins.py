"""Stand-ins for vendors' quirks. Each fails, or boots the disk, unless its quirk is handled."""

from tests.tools.bmc.redfish_standin import (
    ENABLED,
    MANAGER,
    MODE,
    ROOT,
    SYSTEM,
    TARGET,
    Refusal,
    Standard,
    collection,
    link,
)

JOB = f"{ROOT}/TaskService/Tasks/JID_1"


class WeakEtag(Standard):
    etag, accepted_etag = 'W/"7"', '"7"'


class BrokenEtag(Standard):
    etag, accepted_etag = 'W/"7"', None


class BasicOnly(Standard):
    has_sessions = False


class Idrac9(Standard):
    """Before firmware 6: media under the manager, a lagging eject, and the virtual CD by a job."""

    manufacturer = "Dell Inc."
    media_owner = MANAGER
    slots = (("RemovableDisk", "USBStick"), ("CD", "CD"))
    job_result = ("Completed", "OK", "Successfully imported and applied Server Configuration Profile.")

    def __init__(self):
        super().__init__()
        self.identity |= {"SKU": "B5W4342"}
        self.virtual_cd_once = self.is_ejecting = False
        self.polls = 0
        self.complaints = [Refusal(500, "IDRAC.2.8.SYS518"), Refusal(400, "IDRAC.2.8.RAC0679")] * 2

    def manager(self):
        action = {"#OemManager.ImportSystemConfiguration": {"target": f"{MANAGER}/Import"}}
        return {"Id": "iDRAC.Embedded.1", "Name": "Manager", "Actions": {"Oem": action}}

    def post(self, path, body):
        if not path.endswith("Import"):
            return super().post(path, body)
        if self.complaints:
            raise self.complaints.pop()
        self.imported, self.polls = body["ImportBuffer"], 0
        return 202, None, {"Location": JOB}

    def read(self, path):
        if path != JOB:
            return super().read(path)
        self.polls += 1
        state, status, message = self.job_result if self.polls > 1 else ("Running", "OK", "Importing.")
        wanted = ('FQDD="iDRAC.Embedded.1"', 'BootOnce">Enabled<', 'FirstBootDevice">VCD-DVD<')
        self.virtual_cd_once = state == "Completed" and all(part in self.imported for part in wanted)
        return {"TaskState": state, "TaskStatus": status, "Messages": [{"Message": message}]}

    def disc(self, target):
        armed, self.virtual_cd_once = self.virtual_cd_once, False
        return armed and self.images[self.boots_slot]

    boots_slot = "CD"

    def eject(self, name, body):
        super().eject(name, body)
        self.is_ejecting = True

    def insert(self, name, body):
        if self.is_ejecting:
            self.is_ejecting = False
            raise Refusal(500, message="The Virtual Media image server is already connected.")
        super().insert(name, body)


class Idrac10(Idrac9):
    media_owner = SYSTEM
    slots = (("2", "CD"), ("1", "CD"))
    boots_slot = "1"

    def system(self):
        return super().system() | {"@Redfish.Settings": {"SettingsObject": link(f"{SYSTEM}/Settings")}}

    def read(self, path):
        return {"Boot": self.boot} if path == f"{SYSTEM}/Settings" else super().read(path)

    def set_boot(self, path, boot):
        if not path.endswith("Settings"):
            raise Refusal(400, "Base.1.8.PropertyNotWritable")
        super().set_boot(path, boot)


class Ilo(Standard):
    manufacturer = "HPE"
    media_owner = MANAGER
    slots = (("1", "Floppy"), ("2", "CD"))

    def __init__(self):
        super().__init__()
        self.boots_image = False
        self.complaints = [
            Refusal(400, "iLO.2.15.InvalidOperationForSystemState"),
            Refusal(400, "iLO.2.15.UnableToModifyDuringSystemPOST"),
        ]

    def slot(self, path, name):
        return super().slot(path, name) | {"Oem": {"Hpe": {"BootOnNextServerReset": self.boots_image}}}

    def patch(self, path, body, etag):
        if "Oem" in body:
            self.boots_image = body["Oem"]["Hpe"]["BootOnNextServerReset"]
        elif self.power == "On":
            raise Refusal(400, "iLO.2.15.UnableToModifyDuringSystemPOST")
        elif self.complaints:
            raise self.complaints.pop()
        else:
            super().patch(path, body, etag)

    def disc(self, target):
        return self.boots_image and super().disc(target)

    def eject(self, name, body):
        if body != {}:
            raise Refusal(415)
        super().eject(name, body)


class Supermicro(Standard):
    manufacturer = "Supermicro"
    media_owner = MANAGER
    targets = ("None", "Pxe", "Cd", "UsbCd", "Hdd")

    def set_boot(self, path, boot):
        super().set_boot(path, {ENABLED: "Disabled", **boot})

    def disc(self, target):
        return target == "UsbCd" and super().disc("Cd")

    def insert(self, name, body):
        if {"Inserted", "WriteProtected"} & set(body):
            raise Refusal(400, "Base.1.8.PropertyUnknown")
        super().insert(name, body)


class RejectsUnchanged(Standard):
    def __init__(self):
        super().__init__()
        self.boot[ENABLED] = "Once"

    def set_boot(self, path, boot):
        if any(boot.get(name) == self.boot[name] for name in (ENABLED, MODE)):
            raise Refusal(400)
        super().set_boot(path, boot)


class Ami(Standard):
    manufacturer = "AMI"

    def set_boot(self, path, boot):
        if set(boot) != {TARGET, ENABLED, MODE}:
            raise Refusal(400, "Base.1.8.PropertyMissing")
        super().set_boot(path, boot)


class Dgx(Ami):
    """Its GPU baseboard is a second system, and it lists drives only a while after remote media is turned on."""

    manufacturer = "NVIDIA"
    resets = ("ForceOn", "ForceOff")
    systems = (f"{ROOT}/Systems/HGX_Baseboard_0", SYSTEM)
    media_owner = MANAGER
    remote_media = "Disabled"
    looks_until_drives = 2

    def manager(self):
        return super().manager() | {
            "Actions": {"Oem": {"#AMIVirtualMedia.EnableRMedia": {"target": f"{MANAGER}/EnableRMedia"}}},
            "Oem": {"Ami": {"VirtualMedia": {"RMediaStatus": self.remote_media}}},
        }

    def read(self, path):
        if path == self.systems[0]:
            return {"Id": "HGX_Baseboard_0", "Manufacturer": self.manufacturer, "PowerState": self.power}
        if path == f"{MANAGER}/VirtualMedia" and self.looks_until_drives:
            self.looks_until_drives -= self.remote_media == "Enabled"
            return collection([])
        return super().read(path)

    def post(self, path, body):
        if path.endswith("EnableRMedia") and body == {"RMediaState": "Enable"}:
            self.remote_media = "Enabled"
            return None
        return super().post(path, body)

    def insert(self, name, body):
        if body.get("TransferProtocolType") != "HTTP":
            raise Refusal(
                400, "Base.1.8.ActionParameterMissing", RelatedProperties=["#/TransferProtocolType"]
            )
        if body.get("TransferMethod") != "Stream":
            raise Refusal(400, message="TransferMethod is missing.")
        if "UserName" not in body:
            raise Refusal(
                400, message="The action InsertMedia requires the parameter UserName to be present."
            )
        super().insert(name, body)


class Lenovo(Standard):
    manufacturer = "Lenovo"
    media_owner = MANAGER
    slots = (("Remote1", "CD"), ("RDOC1", "CD"), ("EXT1", "CD"), ("EXT2", "CD"))

    def slot(self, path, name):
        return {key: value for key, value in super().slot(path, name).items() if key != "Actions"}

    def patch(self, path, body, etag):
        name = path.rpartition("/")[2]
        if name not in self.images:
            super().patch(path, body, etag)
        elif body["Inserted"] and not name.startswith("EXT"):
            raise Refusal(400)
        else:
            self.images[name] = body["Image"] if body["Inserted"] else None


ALL = (
    Standard,
    WeakEtag,
    BrokenEtag,
    BasicOnly,
    Idrac9,
    Idrac10,
    Ilo,
    Supermicro,
    RejectsUnchanged,
    Ami,
    Dgx,
    Lenovo,
)
