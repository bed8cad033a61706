"""A stand-in BMC that lists a GPU server's hardware, in the forms that the recorded BMCs use."""

import subprocess

from tests.tools.bmc.redfish_standin import MANAGER, ROOT, SYSTEM, Refusal, Standard, link

CHASSIS = f"{ROOT}/Chassis/1"
STORAGE = f"{SYSTEM}/Storage/1"


def self_signed(folder, name):
    """Returns a PEM file with a new certificate and its key."""
    path = folder / f"{name}.pem"
    key = ["-newkey", "ec", "-pkeyopt", "ec_paramgen_curve:P-256", "-nodes", "-keyout", "-"]
    request = ["openssl", "req", "-x509", *key, "-subj", f"/CN={name}"]
    path.write_bytes(subprocess.run(request, check=True, capture_output=True).stdout)
    return path


class GpuServer(Standard):
    """`number` makes the serials and MACs unique. Tests change `tree`, which maps each path to its resource."""

    def __init__(self, number, gpus=8, model="GX-8", can_expand=True):
        super().__init__()
        self.can_expand, self.tree = can_expand, {}
        self.uuid = f"5f1c2d3e-4a5b-4c6d-8e7f-{number:012x}"
        self.macs = [f"3c:ec:ef:{number >> 8:02x}:{number & 255:02x}:{port:02x}" for port in range(4)]
        processors = [{"ProcessorType": "CPU", "Model": "Xeon 8480"} for _ in range(2)]
        gpu = {"ProcessorType": "GPU", "Manufacturer": "NVIDIA", "Model": "H100", "FirmwareVersion": "96.0"}
        ports = [
            {"MACAddress": mac.upper(), "LinkStatus": "LinkDown" if port else "LinkUp"}
            for port, mac in enumerate(self.macs)
        ]
        drives = [
            {"SerialNumber": f"S{number:05}D{bay}", "Model": f"SSD{gb}", "CapacityBytes": gb * 10**9}
            for bay, gb in enumerate((3840, 3840, 960, 960), 1)
        ]
        self.collect(f"{STORAGE}/Drives", drives)
        cards = [
            {"Model": "ConnectX-7", "Controllers": [{"FirmwarePackageVersion": "28.39"}]} for _ in range(2)
        ]
        self.tree[CHASSIS] = {"NetworkAdapters": self.collect(f"{CHASSIS}/NetworkAdapters", cards)}
        self.tree[MANAGER] = {"FirmwareVersion": "7.10"}
        self.collect(f"{ROOT}/Systems", [{}])
        self.tree[SYSTEM] |= {
            **self.system(),
            "Model": model,
            "SerialNumber": f"SRV{number:05}",
            "UUID": self.uuid,
            "BiosVersion": "2.1",
            "MemorySummary": {"TotalSystemMemoryGiB": 2048},
            "Processors": self.collect(f"{SYSTEM}/Processors", processors + [gpu] * gpus),
            "EthernetInterfaces": self.collect(f"{SYSTEM}/EthernetInterfaces", ports),
            "Storage": self.collect(
                f"{SYSTEM}/Storage", [{"Drives": self.tree[f"{STORAGE}/Drives"]["Members"]}]
            ),
            "Links": {"ManagedBy": [link(MANAGER)], "Chassis": [link(CHASSIS)]},
        }

    def collect(self, path, members):
        """Adds a collection to the tree, and returns a link to it."""
        paths = [f"{path}/{number}" for number in range(1, len(members) + 1)]
        for number, (own, member) in enumerate(zip(paths, members, strict=True), 1):
            self.tree[own] = {**link(own), "@odata.type": "#Resource", "Id": str(number), **member}
        self.tree[path] = {"Members": [link(own) for own in paths]}
        return link(path)

    def answer(self, method, path, body, headers):
        reply = super().answer(method, path, body, headers)
        if path == ROOT:
            features = {"ExpandQuery": {"NoLinks": self.can_expand}}
            reply[1].update(UUID=self.uuid, ProtocolFeaturesSupported=features)
        return reply

    def read(self, path):
        if path.endswith("?$expand=.") and self.can_expand:
            page = self.read(path.partition("?")[0])
            return page | {"Members": [self.tree.get(each["@odata.id"], each) for each in page["Members"]]}
        if path not in self.tree:
            raise Refusal(404)
        return self.tree[path]
